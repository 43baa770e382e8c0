# Folders, compilers and flags.

VERSION := $(shell sed -n 's/^.define BARGE_VERSION "\(.*\)"/\1/p' include/barge/status.h)
# What `make offline-deps` made serves a checkout that has no dependencies of its own.
DEPS ?= $(if $(wildcard .deps/deps.mk),.deps,$(if $(wildcard .offline/deps.mk),.offline,.deps))
PYTHON ?= python3

# Only make's command line moves BUILD: the tests and conda's compilers export that name too.
# SANITIZE=address,undefined or SANITIZE=thread builds in a folder of its own below it.
comma := ,
BUILD := build
SANITIZE_FOLDER := $(subst $(comma),-,$(SANITIZE))
override BUILD := $(BUILD)$(if $(SANITIZE),/$(SANITIZE_FOLDER))

# Sets DEP_CFLAGS and DEP_LDFLAGS. Make builds this file first.
ifneq ($(MAKECMDGOALS),clean)
include $(DEPS)/deps.mk
endif
$(DEPS)/deps.mk: | scripts/setup-deps.sh
	@CC="$(CC)" PYTHON="$(PYTHON)" scripts/setup-deps.sh $(DEPS)

NVCC ?= $(shell command -v nvcc)
ifneq ($(NVCC),)
CUDA_HOME ?= $(abspath $(dir $(realpath $(NVCC)))..)
CUDA_CPPFLAGS := -DBG_WITH_CUDA -isystem $(CUDA_HOME)/include
endif

# Only the plug-in for Spark needs Java, and no older than 17.
ifeq ($(origin JAVAC),undefined)
JAVAC := $(realpath $(if $(JAVA_HOME),$(JAVA_HOME)/bin/javac,$(shell command -v javac)))
JAVAC := $(if $(shell grep -Es '^JAVA_VERSION="(1[7-9]|[2-9][0-9])' $(dir $(JAVAC))../release),$(JAVAC))
endif
JDK := $(if $(JAVAC),$(abspath $(dir $(realpath $(shell command -v $(JAVAC))))..))

CFLAGS ?= -O2 -g
WERROR ?= $(if $(CI),-Werror)
WARNINGS := -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla -Wformat=2 \
	-Wno-missing-field-initializers $(WERROR)
SANITIZE_FLAGS := $(if $(SANITIZE),-O1 -fsanitize=$(SANITIZE) -fno-sanitize-recover=all \
	-fno-omit-frame-pointer)
ALL_CPPFLAGS = -D_GNU_SOURCE -Iinclude -Isrc -I. $(DEP_CFLAGS) $(CUDA_CPPFLAGS) $(CPPFLAGS)
ALL_CFLAGS = -std=c11 -pthread -fPIC -fvisibility=hidden -fno-strict-aliasing $(WARNINGS) \
	$(CFLAGS) $(SANITIZE_FLAGS)
ALL_LDFLAGS = -pthread -Wl,--as-needed $(SANITIZE_FLAGS) $(LDFLAGS)
SYSTEM_LIBS := -ldl -lm
DAEMON_LIBS := -lucp -luct -lucs -luv -lssl -lcrypto -levent_extra -levent_core -lsqlite3 -lblosc2
CMOCKA_LIBS := -lcmocka

# V=1 shows the commands.
Q := $(if $(V),,@)
