# Entry point of every build. The rules live in scripts/make, one file a subject.
#
#   make            the daemon, the command, the library
#   make demo       ship a table between two daemons and verify it
#   make test       every test that this machine can run
#   make spark      the plug-in for Spark; it needs a JDK
#   make lint, make bench, make fuzz, make install PREFIX=DIR, make package

.DEFAULT_GOAL := all
.DELETE_ON_ERROR:
.SECONDARY:
MAKEFLAGS += --no-builtin-rules --no-print-directory
ifeq ($(MAKELEVEL),0)
MAKEFLAGS += -j$(shell nproc)
endif

include scripts/make/config.mk
include scripts/make/build.mk
include $(filter-out %/config.mk %/build.mk,$(sort $(wildcard scripts/make/*.mk)))

.PHONY: clean
clean:
	rm -rf build dist
