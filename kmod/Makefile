# make [KDIR=/lib/modules/RELEASE/build] [modules | modules_install | clean]
KDIR ?= /lib/modules/$(shell uname -r)/build

.PHONY: modules modules_install clean
modules modules_install clean:
	$(MAKE) -C $(KDIR) M=$(CURDIR) $@
