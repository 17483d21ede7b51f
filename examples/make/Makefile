EVT_MK ?= $(shell pkg-config --variable=makefile evt-sim)
include $(or $(EVT_MK),$(error evtc is not installed, or not on PKG_CONFIG_PATH))

layer-sim layer-gpu: layer-%: main.o layer.%.o
	$(CC) $(LDFLAGS) -o $@ $^ $(EVT_LIBS_$*)

main.o: main.c layer.evt.h
	$(CC) $(EVT_CPPFLAGS) $(CPPFLAGS) $(CFLAGS) -c $<

.PHONY: clean
clean:
	rm -f layer-sim layer-gpu main.o layer.sim.o layer.gpu.o layer.evt.cu layer.evt.h
	rm -f .layer.*.evt-cmd
