# The C examples, linked as a user links them, and the demo that runs them. DEVICE=cpu or
# DEVICE=cuda:N chooses where the table starts.

EXAMPLES := $(addprefix $(BUILD)/examples/,producer consumer)

$(EXAMPLES): $(BUILD)/examples/%: $(BUILD)/obj/docs/examples/%.o $(LIB_SHARED)
	@mkdir -p $(@D)
	$(Q)$(CC) $(ALL_LDFLAGS) $< -L$(BUILD)/lib -Wl,-rpath,'$$ORIGIN/../lib' -lbarge -o $@

.PHONY: demo
demo: all $(EXAMPLES)
	@PATH="$(abspath $(BUILD)/bin):$(abspath $(BUILD)/examples):$$PATH" scripts/demo.sh $(DEVICE)
