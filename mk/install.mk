# Installation under a prefix, and a Debian package. Neither touches the stock provider's files.
PREFIX ?= /usr/local
BUILD_DIR := $(or $(CARGO_TARGET_DIR),target)
RELEASE_DIR := $(BUILD_DIR)/release

# Not every shell expands the tilde in PREFIX=~/x.
INSTALL_ROOT = $(DESTDIR)$(if $(filter ~/%,$(firstword $(PREFIX))),$(HOME)$(PREFIX:~/%=/%),$(PREFIX))
# libibverbs appends -rdmavNN.so to a provider's name. qedr-stand-in/src/libraries.rs has the same list.
PROVIDER_LINKS := $(foreach abi,34 57 59 64 65,libqedr_provider-rdmav$(abi).so)
INSTALL_LIBRARIES := libqedr_provider.so libqedr_preload.so
INSTALL_DOCS := README.md LICENSE-APACHE LICENSE-MIT

.PHONY: install install-built uninstall deb test-install package
install: all
	@$(MAKE) --no-print-directory install-built

# For `sudo`, whose user may have no cargo.
install-built:
	install -D -t "$(INSTALL_ROOT)/bin" $(RELEASE_DIR)/qedr
	install -D -m 644 -t "$(INSTALL_ROOT)/lib/qedr" $(addprefix $(RELEASE_DIR)/,$(INSTALL_LIBRARIES))
	for link in $(PROVIDER_LINKS); do ln -sf libqedr_provider.so "$(INSTALL_ROOT)/lib/qedr/$$link" || exit; done
	install -D -m 644 -t "$(INSTALL_ROOT)/share/doc/qedr" $(INSTALL_DOCS)
	install -D -m 644 -t "$(INSTALL_ROOT)/share/doc/qedr/docs" $(wildcard docs/*.*)

uninstall:
	rm -f "$(INSTALL_ROOT)/bin/qedr"
	for file in $(INSTALL_LIBRARIES) $(PROVIDER_LINKS); do rm -f "$(INSTALL_ROOT)/lib/qedr/$$file" || exit; done
	[ ! -d "$(INSTALL_ROOT)/lib/qedr" ] || rmdir --ignore-fail-on-non-empty "$(INSTALL_ROOT)/lib/qedr"
	rm -rf "$(INSTALL_ROOT)/share/doc/qedr"

DEB_ROOT := $(BUILD_DIR)/deb-root
DEB_MAINTAINER ?= The qedr developers <root@localhost>

deb: all
	rm -rf $(DEB_ROOT)
	umask 022 && $(MAKE) --no-print-directory install-built DESTDIR=$(DEB_ROOT) PREFIX=/usr
	install -d $(DEB_ROOT)/DEBIAN
	printf '%s\n' \
	    'Package: qedr' \
	    "Version: $$($(RELEASE_DIR)/qedr --version | cut -d' ' -f2)" \
	    "Architecture: $$(dpkg --print-architecture)" \
	    'Maintainer: $(DEB_MAINTAINER)' \
	    "Installed-Size: $$(du -sk $(DEB_ROOT) | cut -f1)" \
	    "Depends: libc6 (>= $$(getconf GNU_LIBC_VERSION | cut -d' ' -f2)), libgcc-s1, libibverbs1 (>= 36)" \
	    'Suggests: ibverbs-providers, ibverbs-utils, perftest' \
	    'Section: net' \
	    'Priority: optional' \
	    'Description: Rust RDMA driver for QLogic/Marvell FastLinQ cards' \
	    ' A libibverbs provider, and the qedr command with its software card.' \
	    ' The stock provider stays in charge until this one is chosen.' \
	    > $(DEB_ROOT)/DEBIAN/control
	dpkg-deb --root-owner-group --build $(DEB_ROOT) $(BUILD_DIR)

test-install: deb
	@scripts/need-packages $(VERBS_PACKAGES) git iproute2 mount
	tests/install.sh $(BUILD_DIR)

# Packs every crate that is published. PACKAGE_FLAGS= builds each from its package too.
PACKAGE_FLAGS ?= --no-verify
package:
	$(CARGO) package --locked --allow-dirty --workspace --exclude qedr-tests --exclude qedr-vm-card --exclude '*-rig' $(PACKAGE_FLAGS)
