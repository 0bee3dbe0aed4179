# make [KDIR=/lib/modules/RELEASE/build] [modules | modules_install | clean]
# make dkms_source && dkms install bulkhead/VERSION
KDIR ?= /lib/modules/$(shell uname -r)/build
DKMS_TREE = $(DESTDIR)/usr/src/bulkhead-$(shell sed -n 's/^PACKAGE_VERSION="\(.*\)"/\1/p' dkms.conf)

.PHONY: modules modules_install clean dkms_source
modules modules_install clean:
	$(MAKE) -C $(KDIR) M=$(CURDIR) $@

dkms_source:
	install -D -m 644 -t $(DKMS_TREE) dkms.conf
	install -D -m 644 -t $(DKMS_TREE)/kmod Kbuild Makefile $(filter-out %.mod.c,$(wildcard *.[ch]))
	install -D -m 644 -t $(DKMS_TREE)/proto ../proto/kernel.h ../proto/wire.h
