# The library and the two programs. Every C file in their folders is a source.

sources_in = $(sort $(wildcard $(addsuffix /*.c,$(1))))
objects_of = $(patsubst %.c,$(BUILD)/obj/%.o,$(1))
# Those of the paths that hold one of the words in ONLY, or all of them without it.
only = $(strip $(foreach path,$(1), \
	$(if $(strip $(foreach word,$(or $(ONLY),/),$(findstring $(word),$(path)))),$(path))))

LIB_FOLDERS := base device table pack partition file interop recast tree wire ipc poller client stream start
DAEMON_FOLDERS := loop store net/* shuffle settings daemon daemon/*
LIB_OBJECTS := $(call objects_of,$(call sources_in,$(addprefix src/,$(LIB_FOLDERS))))
DAEMON_OBJECTS := $(call objects_of,$(filter-out src/daemon/main.c, \
	$(call sources_in,$(addprefix src/,$(DAEMON_FOLDERS)))))
CLI_OBJECTS := $(call objects_of,$(filter-out src/cli/main.c,$(call sources_in,src/cli)))

LIB_ARCHIVE := $(BUILD)/lib/libbarge.a
DAEMON_ARCHIVE := $(BUILD)/obj/daemon.a
CLI_ARCHIVE := $(BUILD)/obj/cli.a
SONAME := libbarge.so.0
LIB_SHARED := $(BUILD)/lib/libbarge.so
PROGRAMS := $(BUILD)/bin/barged $(BUILD)/bin/barge

.PHONY: all
all: $(PROGRAMS) $(LIB_SHARED)
	$(if $(NVCC),,@echo "nvcc was not found: this build is host-only and cannot use a GPU")

$(BUILD)/obj/%.o: %.c
	@mkdir -p $(@D)
	$(Q)$(CC) $(ALL_CPPFLAGS) $(ALL_CFLAGS) -MMD -MP -c $< -o $@

# Secondary expansion lets other rule files add to LIB_OBJECTS.
.SECONDEXPANSION:
$(LIB_ARCHIVE): $$(LIB_OBJECTS)
$(DAEMON_ARCHIVE): $(DAEMON_OBJECTS)
$(CLI_ARCHIVE): $(CLI_OBJECTS)
$(LIB_ARCHIVE) $(DAEMON_ARCHIVE) $(CLI_ARCHIVE):
	@mkdir -p $(@D) && rm -f $@
	$(Q)$(AR) qcs $@ $^

$(BUILD)/lib/$(SONAME): $$(LIB_OBJECTS) scripts/libbarge.map
	@mkdir -p $(@D)
	$(Q)$(CC) -shared $(ALL_LDFLAGS) -Wl,-soname,$(SONAME) -Wl,-z,nodelete \
		-Wl,--version-script,scripts/libbarge.map $(filter %.o,$^) $(SYSTEM_LIBS) -o $@

$(LIB_SHARED): $(BUILD)/lib/$(SONAME)
	$(Q)ln -sf $(SONAME) $@

# Links a program with whatever it uses of the daemon's code and the library.
define link_program
@mkdir -p $(@D)
$(Q)$(CC) $(ALL_LDFLAGS) $(DEP_LDFLAGS) $(filter %.o %.a,$^) $(1) $(DAEMON_LIBS) $(SYSTEM_LIBS) -o $@
endef

$(BUILD)/bin/barged: $(BUILD)/obj/src/daemon/main.o $(DAEMON_ARCHIVE) $(LIB_ARCHIVE)
	$(link_program)

$(BUILD)/bin/barge: $(BUILD)/obj/src/cli/main.o $(CLI_ARCHIVE) $(DAEMON_ARCHIVE) $(LIB_ARCHIVE)
	$(link_program)

-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
