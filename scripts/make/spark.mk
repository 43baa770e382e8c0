# `make spark`: the plug-in for Spark, as one jar with its native library inside. It needs a JDK of
# version 17 or later. Without one, or with JAVAC= , every other target leaves the jar out.

JNI_CPPFLAGS := $(if $(JDK),-isystem $(JDK)/include -isystem $(JDK)/include/linux)

SPARK_JAR := dist/barge-spark.jar
SPARK_BUILD := $(BUILD)/spark
SPARK_SOURCES := $(sort $(wildcard src/spark/*.java))
SPARK_LIBRARY := $(SPARK_BUILD)/native/barge/spark/native-$(shell uname -m).so
SPARK_REQUIREMENTS := tests/python/requirements-spark.txt

.PHONY: spark lint-java
ifeq ($(JDK),)
spark:
	@echo "make spark needs a JDK of version 17 or later, such as Debian's default-jdk-headless" >&2
	@exit 1

lint-java:
	@echo "there is no JDK: the Java is not compiled"
else
spark: $(SPARK_JAR)
	@echo $<

# Spark's own jars, to compile against. SPARK_JARS=$SPARK_HOME/jars needs no download.
ifeq ($(origin SPARK_JARS),undefined)
SPARK_JARS := $(DEPS)/spark-$(shell sed -n 's/^pyspark==//p' $(SPARK_REQUIREMENTS))/pyspark/jars
# The checks need the venv anyway, and it has pyspark.
$(SPARK_JARS): | $(if $(filter lint% test% bench,$(MAKECMDGOALS)),$(VENV))
	@scripts/setup-spark.sh $(@:/pyspark/jars=) $(SPARK_REQUIREMENTS) $(VENV_PYTHON) $(PYTHON)
endif

$(BUILD)/obj/src/spark/native.o $(BUILD)/tidy/src/spark/native.ok: private ALL_CPPFLAGS += $(JNI_CPPFLAGS)

$(SPARK_LIBRARY): $(BUILD)/obj/src/spark/native.o $(LIB_ARCHIVE)
	@mkdir -p $(@D)
	$(Q)$(CC) -shared $(ALL_LDFLAGS) -Wl,-z,nodelete -Wl,--exclude-libs,ALL -Wl,--strip-debug $^ \
		$(SYSTEM_LIBS) -o $@

# Spark's jars name others that they do not bring, which the two lints that are off would report.
compile_java = rm -rf $(1) && mkdir -p $(1) && $(JAVAC) -J-XX:TieredStopAtLevel=1 --release 17 \
	-proc:none -Xlint:all,-path,-classfile -cp '$(SPARK_JARS)/*' -d $(1) $(SPARK_SOURCES)

$(SPARK_BUILD)/classes.ok: $(SPARK_SOURCES) | $(SPARK_JARS)
	$(Q)$(call compile_java,$(SPARK_BUILD)/classes)
	@touch $@

$(SPARK_JAR): $(SPARK_BUILD)/classes.ok $(SPARK_LIBRARY)
	@mkdir -p $(@D)
	$(Q)$(JDK)/bin/jar --create --file $@ -C $(SPARK_BUILD)/classes . \
		-C $(SPARK_BUILD)/native $(SPARK_LIBRARY:$(SPARK_BUILD)/native/%=%)

lint-java: | $(SPARK_JARS)
	$(Q)$(call compile_java,$(SPARK_BUILD)/lint) -Werror

test-python: $(SPARK_JAR)
bench: $(if $(filter %spark.py,$(PYTHON_BENCHES)),$(SPARK_JAR))

# `make package` builds the jar. `make install` and pip take it along only if it has been built.
export SHIPPED_SPARK_JAR := \
	$(if $(filter spark package,$(MAKECMDGOALS)),$(SPARK_JAR),$(wildcard $(SPARK_JAR)))
install tarball wheel-parts: $(SHIPPED_SPARK_JAR)
endif

lint: lint-java
