EVT_MK ?= $(shell pkg-config --variable=makefile evt-sim)
include $(or $(EVT_MK),$(error evtc is not installed, or not on PKG_CONFIG_PATH))

EVT_GRADFLAGS_mlp = --wrt w1,b1,w2
EVTFLAGS = --single

train-sim train-gpu: train-%: main.o mlp.grad.%.o sgd.%.o
	$(CC) $(LDFLAGS) -o $@ $^ $(EVT_LIBS_$*)

main.o: main.c mlp.grad.evt.h sgd.evt.h
	$(CC) $(EVT_CPPFLAGS) $(CPPFLAGS) $(CFLAGS) -c $<

.PHONY: clean
clean:
	rm -f train-sim train-gpu *.o *.evt.cu *.evt.h mlp.grad.evt .*.evt-cmd
