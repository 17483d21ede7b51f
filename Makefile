# evtc. The README has the two commands that do everything; docs/building.md has the rest.
MAKEFLAGS += -r --no-print-directory
.DELETE_ON_ERROR:
.SECONDARY:

B      ?= build
PREFIX ?= /usr/local
CFLAGS ?= -O2 -g
NVCC   ?= nvcc

# A step prints one line, unless V=1 asks for its commands or -s for nothing.
ifneq ($(V),1)
.SILENT:
say = $(if $(findstring s,$(firstword -$(MAKEFLAGS))),,printf '  %-7s %s\n' $(1) "$(or $(2),$@)")
endif

VERSION := $(shell sed -n 's/^.define EVT_VERSION "\(.*\)"/\1/p' runtime/include/evt.h)

# Empty without the CUDA Toolkit, and then only the GPU runtime is left out. conda's Toolkit has its
# headers only under targets.
CUDA   := $(patsubst %/bin/nvcc,%,$(realpath $(shell command -v $(NVCC))))
CUDA_H := $(if $(CUDA),$(firstword $(wildcard $(CUDA)/include/cuda.h \
                                            $(CUDA)/targets/*/include/cuda.h)))
ifneq ($(if $(CUDA_H),$(shell awk '/^.define CUDA_VERSION / && $$3 < 12080' $(CUDA_H))),)
$(warning $(NVCC) is older than CUDA 12.8, so kernels will run only on the simulator)
override NVCC := none
CUDA :=
endif
CUDART    := -lcudart_static -lstdc++ -ldl -lrt -lpthread -lm
CUDA_LIBS := -L$(CUDA)/lib64 -L$(CUDA)/lib $(CUDART)
GENCODE   := -gencode=arch=compute_90a,code=sm_90a

# Rows of tables leave their last fields out, to be zero.
WARNINGS := -Wall -Wextra -Wpedantic -Wshadow -Wstrict-prototypes -Wmissing-prototypes \
            -Wno-missing-field-initializers
INCLUDES := -Icompiler -I$(B)/obj/compiler -Iruntime -Iruntime/include \
            $(addprefix -isystem ,$(dir $(CUDA_H)))
C_FLAGS   = -std=c11 -D_DEFAULT_SOURCE -D_XOPEN_SOURCE=700 $(WARNINGS) $(INCLUDES) $(CPPFLAGS)
COMPILE   = $(CC) $(C_FLAGS) -fPIC $(CFLAGS) -MMD -MP
objects   = $(patsubst %.c,$(B)/obj/%.o,$(wildcard $(1)))

SOURCE_DIRS := $(sort $(shell find compiler -type d))

SYNTAX    := $(B)/obj/compiler/syntax
PRELUDE   := $(B)/obj/compiler/check/prelude.inc
PAGE      := $(B)/obj/compiler/explain/page.css.inc $(B)/obj/compiler/explain/page.js.inc
VENDORED  := $(B)/obj/compiler/standalone.inc $(B)/obj/compiler/evt.h.inc
GENERATED := $(SYNTAX)/grammar.tab.h $(SYNTAX)/scanner.lex.h $(PRELUDE) $(PAGE) $(VENDORED)
MAIN      := $(B)/obj/compiler/driver/main.o
COMPILER  := $(filter-out $(MAIN),$(call objects,$(SOURCE_DIRS:%=%/*.c))) \
             $(SYNTAX)/grammar.tab.o $(SYNTAX)/scanner.lex.o \
             $(call objects,$(patsubst %,runtime/host/%.c,allocations cost dtype error packing relay tiling))
HEADERS   := $(patsubst runtime/%,$(B)/%,$(wildcard runtime/include/*.h runtime/include/evt/*.h))

# What is installed beside bin/evtc. It lies in $(B) as it will in $(PREFIX).
FILES     := $(HEADERS:$(B)/%=%) lib/libevt-sim.a lib/pkgconfig/evt-sim.pc \
             lib/cmake/evt/evt-config.cmake lib/cmake/evt/evt-config-version.cmake \
             share/evt/evt.mk share/man/man1/evtc.1
GPU_FILES := lib/libevt.a lib/pkgconfig/evt.pc

# `make -j setup test` must finish installing before it builds anything.
AFTER_SETUP := $(filter setup,$(MAKECMDGOALS))

.PHONY: all demo install uninstall setup clean changed
all: $(addprefix $(B)/,evtc bin/evtc $(FILES) $(if $(CUDA),$(GPU_FILES)))

# ---- The build folder ----

# `clean` removes a folder of another name only if it held nothing before the first build.
MARK    := $(B)/.made-by-evtc
IS_OURS := $(or $(filter build,$(B)),$(wildcard $(MARK)),$(if $(shell ls -A $(B) 2>/dev/null),,new))
claim    = mkdir -p $(B) $(if $(IS_OURS),&& touch $(MARK))

# Each file holds the settings of the last build, and is written only when they change.
SETTINGS_c    := $(strip $(CC) | $(CPPFLAGS) | $(CFLAGS) | $(LDFLAGS))
SETTINGS_cuda := $(strip $(NVCC) | $(CUDA))
differ  = $(subst x$(1),,x$(2))$(subst x$(2),,x$(1))
changed = $(if $(call differ,$(SETTINGS_$(1)),$(file <$(B)/obj/$(1).settings)),changed)
# A bare `make install`, as under sudo, takes the build as it was made.
ORIGINS := $(foreach name,CC CPPFLAGS CFLAGS LDFLAGS NVCC,$(origin $(name)))
ifneq ($(MAKECMDGOALS)$(filter command environment,$(ORIGINS)),install)
$(B)/obj/c.settings: $(call changed,c)
$(B)/obj/cuda.settings: $(call changed,cuda)
endif
$(B)/obj/c.settings $(B)/obj/cuda.settings: $(B)/obj/%.settings: | $(AFTER_SETUP)
	$(claim) && mkdir -p $(@D)
	printf %s '$(subst ','\'',$(SETTINGS_$*))' >$@

$(call objects,runtime/gpu/*.c) $(B)/lib/pkgconfig/evt.pc: $(B)/obj/cuda.settings

# ---- The compiler ----

$(B)/evtc: $(MAIN) $(B)/obj/libevtc.a
	$(call say,LINK)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ -lm -ldl -lpthread

$(B)/obj/libevtc.a: $(COMPILER)
$(MAIN) $(COMPILER): | $(GENERATED)

$(B)/obj/%.tab.c $(B)/obj/%.tab.h: %.y | $(AFTER_SETUP)
	@mkdir -p $(@D)
	$(call say,BISON,$<)
	bison -Wall -Werror --header=$(B)/obj/$*.tab.h -o $(B)/obj/$*.tab.c $<

$(B)/obj/%.lex.c $(B)/obj/%.lex.h: %.l | $(AFTER_SETUP)
	@mkdir -p $(@D)
	$(call say,FLEX,$<)
	flex --header-file=$(B)/obj/$*.lex.h -o $(B)/obj/$*.lex.c $<

# A file's bytes, as the inside of an array initialiser.
embed = mkdir -p $(@D) && od -An -v -tu1 $< | sed 's/[0-9][0-9]*/&,/g' >$@
$(B)/obj/%.inc: %.evt
	$(embed)

$(PAGE): $(B)/obj/%.inc: %
	$(embed)

# What `evtc --standalone` puts in a file, and in its header.
$(B)/obj/standalone.cu: runtime/package/standalone.cu runtime/package/join.awk \
                        $(wildcard $(foreach in,gpu host include include/evt,runtime/$(in)/*.[ch]))
	mkdir -p $(@D) && awk -f $(word 2,$^) $< >$@

$(B)/obj/compiler/standalone.inc: $(B)/obj/standalone.cu
	$(embed)

$(B)/obj/compiler/evt.h.inc: runtime/include/evt.h
	$(embed)

$(B)/obj/%.o: %.c $(B)/obj/c.settings
	@mkdir -p $(@D)
	$(call say,CC)
	$(COMPILE) -c -o $@ $<

$(B)/obj/%.o: $(B)/obj/%.c $(B)/obj/c.settings
	$(call say,CC)
	$(COMPILE) -c -o $@ $<

# ---- The runtime ----

# Machine code for Ampere, Ada and Hopper, and PTX for every later GPU. An nvcc that cannot work, as
# with a host compiler too new for it, costs only the one file.
ANY_GPU := -gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_80,code=sm_90 \
           -gencode=arch=compute_80,code=compute_80
$(B)/obj/%.o: %.cu $(B)/obj/cuda.settings
	@mkdir -p $(@D)
	$(call say,NVCC)
	$(NVCC) $(ANY_GPU) -O2 -Xcompiler -fPIC -Iruntime -Iruntime/include -MMD -MP -c -o $@ $< || { \
	    echo "warning: nvcc cannot build $<, so libevt lacks its functions." >&2; \
	    $(CC) -x c -c -o $@ /dev/null; }

$(B)/lib/libevt.a: $(call objects,runtime/host/*.c runtime/gpu/*.c) \
                   $(B)/obj/runtime/gpu/device_packing.o
$(B)/lib/libevt-sim.a: $(call objects,runtime/host/*.c runtime/sim/*.c)

$(B)/%.a:
	@mkdir -p $(@D)
	$(call say,AR)
	rm -f $@ && $(AR) rcs $@ $^

$(B)/include/%.h: runtime/include/%.h
	install -D -m 644 $< $@

# ---- For other projects' builds ----

fill_in = mkdir -p $(@D) && sed 's|@VERSION@|$(VERSION)|; s|@NAME@|$*|; s|@LIBS@|$(LIBS_$*)|; \
                                 s|@CUDART@|$(CUDART)|' $<

LIBS_evt     := $(CUDA_LIBS)
LIBS_evt-sim := -lm
$(B)/lib/pkgconfig/%.pc: runtime/package/evt.pc.in runtime/include/evt.h
	$(fill_in) >$@

$(B)/lib/cmake/evt/%: runtime/package/%.in runtime/include/evt.h
	$(fill_in) >$@

$(B)/share/evt/%: runtime/package/%.in
	$(fill_in) >$@

$(B)/share/man/man1/evtc.1: compiler/driver/evtc.1.in compiler/driver/help_to_man.awk $(B)/evtc
	$(fill_in) | HELP="$$($(B)/evtc --help)" awk -f $(word 2,$^) >$@

$(B)/bin/evtc: | $(B)/evtc
	mkdir -p $(@D) && ln -sf ../evtc $@

# ---- For people ----

show_and_run = @echo '$(1)' && $(1)
demo: all
	$(call show_and_run,$(B)/evtc examples/linear_gelu.evt -o $(B)/linear_gelu.cu)
	$(call show_and_run,$(B)/evtc run examples/linear_gelu.evt M=512 N=512 K=512)

# The GPU's runtime goes along if it has been built, though sudo may have taken nvcc off the PATH.
TREE := $(DESTDIR)$(PREFIX)
install: all
	$(call say,INSTALL,$(TREE))
	install -D $(B)/evtc "$(TREE)/bin/evtc"
	set -e; for file in $(FILES) $(if $(CUDA)$(wildcard $(B)/lib/libevt.a),$(GPU_FILES)); do \
	    install -D -m 644 $(B)/$$file "$(TREE)/$$file"; done

uninstall:
	$(call say,REMOVE,$(TREE))
	rm -f $(foreach file,bin/evtc $(FILES) $(GPU_FILES),"$(TREE)/$(file)")
	set -e; for folder in $(filter %/evt/,$(sort $(dir $(FILES)))); do \
	    [ ! -d "$(TREE)/$$folder" ] || rmdir --ignore-fail-on-non-empty "$(TREE)/$$folder"; done

# `make setup demo` does not wait for what only the tests need.
OTHER_GOALS := $(filter-out setup,$(MAKECMDGOALS))
BUILD_ONLY  := $(if $(filter-out all demo install uninstall,$(OTHER_GOALS)),,$(OTHER_GOALS))
setup:
	$(claim) && B="$(B)" NVCC="$(NVCC)" .ci/setup $(if $(BUILD_ONLY),--build-only)

clean:
	$(if $(IS_OURS),,$(error $(B) had files of its own before evtc was built there, so it stays))
	rm -rf $(B)

include tests/tests.mk tests/bench/bench.mk
-include $(shell find $(B)/obj -name '*.d' 2>/dev/null)
