# CONTRIBUTING.md describes these targets and where each part comes from.

# The versions of Kubernetes and Talos are those that the program names.
RELEASE := internal/release/release.go
KUBERNETES_VERSION := $(shell sed -n 's/.*KubernetesVersion *= "\(.*\)"/\1/p' $(RELEASE))
TALOSCTL_VERSION := $(shell sed -n 's/.*TalosTag *= "v\(.*\)+thole"/\1/p' $(RELEASE))
# The upgrade test starts from this one.
PREVIOUS_KUBERNETES := 1.33.4
# These have no prebuilt programs, and are built from their Go modules.
PROFILE := internal/release/profile.go
BUILT_KUBERNETES := $(filter-out $(PREVIOUS_KUBERNETES),$(shell sed -n 's/.*{Version: "\([^"]*\)".*/\1/p' $(PROFILE)))
BUILT_ETCD := $(shell sed -n 's/.*etcd37Image = ".*:\(.*\)"/\1/p' $(PROFILE))
# The version of one of the add-ons' programs.
ADDON_TABLE := internal/cluster/addon/addon.go
addon_version = $(shell sed -n 's/.*Tag: "v\([^"]*\)", Program: "$1".*/\1/p' $(ADDON_TABLE))
BUILT_ADDONS := $(addprefix .cache/built/,local-path-provisioner-$(call addon_version,local-path-provisioner) \
	metallb-$(call addon_version,metallb-speaker) metrics-server-$(call addon_version,metrics-server))
TRAEFIK := .cache/traefik-$(call addon_version,traefik)
KUBERNETES_TESTS := .cache/built/kubernetes-tests-$(KUBERNETES_VERSION)
CAPI_CONTROLLERS := .cache/built/cluster-api-1.14.2 .cache/built/talos-providers-0.5.13
# The commit of the last release, whose clusters must start under this one.
LAST_RELEASE := 29930fd
LONG_SUITES := cluster clients config documents health discovery families policies workloads saves compat refusals turns manifests ha upgrade selfupgrade apply capi faults harmful
GOLANGCI_LINT_VERSION := 2.12.2
CONTROLLER_TOOLS_VERSION := 0.23.0
APIDIFF_VERSION := 0.0.0-20261121134650-e1094eeca1b5
NFPM_VERSION := 2.45.2
SEAWEEDFS_VERSION := 4.18
# Sources that were unpacked inside another repository must not take its version.
ifeq ($(origin VERSION),undefined)
VERSION := $(shell test -e .git && git describe --tags --always --dirty 2>/dev/null)
endif
PREFIX ?= /usr/local

# sudo drops Go's folder from PATH, and other users lack the sbin ones.
export PATH := $(PATH):/usr/local/go/bin:/usr/sbin:/sbin
# For every step but the race detector, so that they share one build cache.
export CGO_ENABLED := 0
# No path of this checkout gets into a program, so checkouts share that cache too.
export GOFLAGS := $(GOFLAGS) -trimpath
# The linter keeps findings with their file's path, and looks there for waivers. A cache
# shared with a checkout that is gone brings the waived findings back.
export GOLANGCI_LINT_CACHE := $(CURDIR)/.cache/lint

RUNTIME := $(addprefix libexec/thole/,containerd containerd-shim-runc-v2 bridge host-local portmap loopback)
BUILD_THOLE = go build $(if $(wildcard .git),,-buildvcs=false )-ldflags '-s -w -X github.com/tholepin/thole/internal/release.version=$(VERSION)' -o $@ ./cmd/thole
PROGRAM_INPUTS := tools/go.mod tools/go.sum tools/build-program.sh
BUNDLE_INPUTS := $(RELEASE) $(PROFILE) tools/build-bundle.sh $(filter-out %_test.go,$(wildcard internal/bundle/*.go))
GOLANGCI_LINT := .cache/golangci-lint-$(GOLANGCI_LINT_VERSION)

NODE_PLATFORMS := linux_amd64 linux_arm64
CLIENT_PLATFORMS := darwin_amd64 darwin_arm64 windows_amd64
NATIVE := linux_$(subst x86_64,amd64,$(subst aarch64,arm64,$(shell uname -m)))
# Where a platform's programs are built, and Go's settings for a path below .cache/cross.
built = $(if $(filter $(NATIVE),$1),bin,.cache/cross/$1)
target = $(join GOOS= GOARCH=,$(subst _, ,$(word 3,$(subst /, ,$1))))

# With micromamba the bundle is assembled from these; without it, it is pulled.
ifneq ($(shell command -v micromamba),)
BUNDLE_SOURCES := .cache/kubernetes-$(KUBERNETES_VERSION) $(addprefix .cache/programs/,etcd coredns pause busybox)
ADDON_SOURCES := $(BUILT_ADDONS) $(TRAEFIK)
endif

.PHONY: build bundle clients install dist deb vm-image setup up down test test-long test-vm test-dist bench lint cross unit machinery race e2e FORCE
.PHONY: first-build test-versions addons conformance generate apidiff
.DELETE_ON_ERROR:
# Go uses every core by itself, and the steps of a target are in order.
.NOTPARALLEL:
MAKEFLAGS += --no-print-directory

build: bin/thole $(addprefix bin/,$(RUNTIME))

bundle: bin/talosctl bin/kubectl bin/bundle.tar

addons: bundle bin/bundle-addons.tar

clients: bin/talosctl-1.13 bin/talosctl-1.14

generate: .cache/programs/controller-gen
	$< object crd paths=./internal/capi/v1alpha1 output:crd:dir=internal/capi/manifests

install: build .cache/programs/licenses
	tools/stage.sh bin '$(DESTDIR)$(PREFIX)'

# Go's cache makes a second run cheap, so nothing of an earlier release is kept.
dist:
	@tools/install-packages.sh zip
	rm -rf dist
	@$(MAKE) $(addprefix dist-,$(NODE_PLATFORMS) $(CLIENT_PLATFORMS))
	@tools/package-provider.sh '$(VERSION)'
	cd dist && sha256sum thole_* *.yaml >SHA256SUMS

dist-linux_%: bin/thole .cache/programs/licenses .cache/programs/nfpm
	@$(MAKE) $(addprefix $(call built,linux_$*)/,thole $(RUNTIME))
	@tools/package.sh tar.gz '$(VERSION)' linux_$* $(call built,linux_$*)
	@tools/package.sh deb '$(VERSION)' linux_$* $(call built,linux_$*)
	@tools/package.sh rpm '$(VERSION)' linux_$* $(call built,linux_$*)
	@tools/package.sh image.tar '$(VERSION)' linux_$* $(call built,linux_$*)

dist-darwin_%: bin/thole .cache/programs/licenses .cache/cross/darwin_%/thole
	@tools/package.sh tar.gz '$(VERSION)' darwin_$* .cache/cross/darwin_$*

dist-windows_%: bin/thole .cache/programs/licenses .cache/cross/windows_%/thole.exe
	@tools/package.sh zip '$(VERSION)' windows_$* .cache/cross/windows_$*

deb: build .cache/programs/licenses .cache/programs/nfpm
	deb=$$(tools/package.sh deb '$(VERSION)' $(NATIVE) bin) && ln -f "$$deb" bin/thole.deb

vm-image: .cache/vm/bookworm .cache/vm/trixie .cache/vm/guest
	@tools/install-packages.sh dpkg qemu-system-x86 e2fsprogs openssh-client

setup:
	@tools/install-packages.sh runc nftables iptables conntrack busybox-static iproute2

# Go prints nothing while it compiles.
first-build:
	@test -e bin/bundle.tar || echo "The first run compiles Thole, which prints nothing and is two thirds of the wait." \
		"Then come containerd, the CNI plugins and the images. On two cores it all takes six minutes or more. Later runs reuse it."

up: first-build setup build bundle $(if $(ADDONS),addons)
	bin/thole cluster create thole --controlplanes 1 --workers 1 --bundle bin/bundle$(if $(ADDONS),-addons).tar $(ADDONS:%=--addon %) $(ARGS)

# A cluster must be removable while the code does not compile.
down: $(if $(wildcard bin/thole),,bin/thole)
	bin/thole cluster destroy thole

test: setup build bundle lint unit machinery e2e

test-long: setup build addons clients race apidiff bin/bundle-$(PREVIOUS_KUBERNETES).tar bin/thole-release bin/thole-next .cache/seaweedfs-$(SEAWEEDFS_VERSION) $(CAPI_CONTROLLERS) .cache/programs/controller-gen
	go test -tags 'e2e long' -count=1 -p 1 -v -timeout 3h $(addprefix ./test/e2e/,$(LONG_SUITES)) ./examples/testing

test-versions: setup build bundle clients $(patsubst %,bin/bundle-%.tar,$(PREVIOUS_KUBERNETES) $(BUILT_KUBERNETES))
	go test -tags 'e2e long' -count=1 -vet=off -v -timeout 1h -run '$(RUN)' ./test/e2e/versions

test-vm: setup deb bundle vm-image bin/thole-next
	go test -tags 'e2e vm' -count=1 -vet=off -v -timeout 2h -run '$(RUN)' ./test/vm

test-dist: setup bundle dist
	@tools/install-packages.sh dpkg git kmod qemu-user rpm unzip
	go test -tags 'e2e long' -count=1 -vet=off -v -timeout 1h -run '$(RUN)' ./test/dist

conformance: setup build bundle $(KUBERNETES_TESTS) .cache/programs/etcd .cache/test-root.tar
	go run -tags 'e2e long' ./test/conformance -tests $(KUBERNETES_TESTS) $(ARGS)

bench: setup build bundle .cache/kubernetes-$(KUBERNETES_VERSION) .cache/programs/wireguard-go
	go build -tags 'e2e long' -ldflags '-s -w' -o bin/bench ./test/bench
	bin/bench $(ARGS)
	go test -tags 'e2e long' -count=1 -p 1 -v -timeout 1h ./test/bench/...
	go test -tags e2e -run '^$$' -bench . ./internal/agent/controllers/netpolicy ./internal/capi

lint: $(GOLANGCI_LINT) cross
	$(GOLANGCI_LINT)/bin/golangci-lint run --build-tags e2e,long,vm ./...
	cd tools && ../$(GOLANGCI_LINT)/bin/golangci-lint run ./...
	cd test/machinery && ../../$(GOLANGCI_LINT)/bin/golangci-lint run ./...
	go vet -tags e2e,long,vm ./...

cross: .cache/programs/typecheck
	GOOS=darwin GOARCH=arm64 $< ./cmd/thole
	GOOS=windows GOARCH=amd64 $< ./cmd/thole

# lint has run vet, which here would analyse every dependency once more.
unit:
	go test -vet=off ./...

# It runs bin/thole, so Go's cache of results cannot tell when to run it again.
machinery: bin/thole
	cd test/machinery && go test -count=1 .

# This compiles every dependency again, for which "make test" has no time.
race:
	@tools/install-packages.sh gcc libc6-dev
	CGO_ENABLED=1 go test -race -vet=off ./...

apidiff: .cache/programs/apidiff .cache/release-$(LAST_RELEASE)/go.mod
	tools/apidiff.sh $< .cache/release-$(LAST_RELEASE)

e2e: setup build bundle .cache/docker-registry
	tools/e2e.sh ./test/e2e/... ./pkg/... ./internal/...

# Go knows best whether this is up to date.
bin/thole: FORCE
	$(BUILD_THOLE)

# The same code under another version, which the tests upgrade to.
bin/thole-next: override VERSION = v99.0.0
bin/thole-next: FORCE
	$(BUILD_THOLE)

bin/thole-release: .cache/release-$(LAST_RELEASE)/go.mod
	cd $(<D) && go build -buildvcs=false -ldflags '-s -w' -o '$(CURDIR)/$@' ./cmd/thole

.cache/release-$(LAST_RELEASE)/go.mod:
	mkdir -p $(@D)
	git archive $(LAST_RELEASE) | tar -xm -C $(@D)

.PRECIOUS: .cache/cross/%/thole .cache/cross/%/thole.exe
.cache/cross/%/thole: FORCE
	$(call target,$@) $(BUILD_THOLE)

.cache/cross/%/thole.exe: FORCE
	$(call target,$@) $(BUILD_THOLE)

$(foreach platform,$(NODE_PLATFORMS),$(addprefix .cache/cross/$(platform)/,$(RUNTIME))): $(PROGRAM_INPUTS)
	@$(call target,$@) tools/build-program.sh $@

.cache/vm/bookworm .cache/vm/trixie: tools/build-vm-image.sh packaging/nfpm.yaml
	@tools/build-vm-image.sh $@

.cache/vm/guest: FORCE
	go build -tags vm -o $@ ./test/vm/guest

bin/libexec/thole/%: $(PROGRAM_INPUTS)
	@tools/build-program.sh $@

.cache/programs/%: tools/%/main.go $(PROGRAM_INPUTS)
	@tools/build-program.sh $@

.cache/programs/busybox: tools/fetch-busybox.sh
	@tools/fetch-busybox.sh $@

.cache/test-root.tar: tools/build-test-root.sh
	@tools/build-test-root.sh $@

# nfpm is in no go.mod, where it would raise the dependencies of the programs that ship.
.cache/programs/nfpm: Makefile
	GOBIN='$(CURDIR)/$(@D)' go install github.com/goreleaser/nfpm/v2/cmd/nfpm@v$(NFPM_VERSION)

.cache/programs/wireguard-go: go.mod
	go build -o $@ golang.zx2c4.com/wireguard

.cache/programs/apidiff: Makefile
	GOBIN='$(CURDIR)/$(@D)' go install golang.org/x/exp/cmd/apidiff@v$(APIDIFF_VERSION)

.cache/programs/controller-gen: Makefile
	GOBIN='$(CURDIR)/$(@D)' go install sigs.k8s.io/controller-tools/cmd/controller-gen@v$(CONTROLLER_TOOLS_VERSION)

# bin/thole is no prerequisite: most changes to it do not change the bundle.
bin/bundle.tar: $(BUNDLE_INPUTS) $(BUNDLE_SOURCES)
	@$(MAKE) bin/thole
	@tools/build-bundle.sh $@ $(KUBERNETES_VERSION) $(BUNDLE_SOURCES)

bin/bundle-addons.tar: $(BUNDLE_INPUTS) $(ADDON_TABLE) $(BUNDLE_SOURCES) $(ADDON_SOURCES)
	@$(MAKE) bin/thole
	@BUNDLE_ADDONS='storage loadbalancer metrics ingress' tools/build-bundle.sh $@ $(KUBERNETES_VERSION) $(BUNDLE_SOURCES) $(ADDON_SOURCES)

PREVIOUS_SOURCES := $(subst $(KUBERNETES_VERSION),$(PREVIOUS_KUBERNETES),$(BUNDLE_SOURCES))
bin/bundle-$(PREVIOUS_KUBERNETES).tar: $(BUNDLE_INPUTS) $(PREVIOUS_SOURCES)
	@$(MAKE) bin/thole
	@tools/build-bundle.sh $@ $(PREVIOUS_KUBERNETES) $(PREVIOUS_SOURCES)

# The etcd program for a version of Kubernetes.
etcd_for = $(if $(shell grep '"$1".*etcd37Image' $(PROFILE)),.cache/built/etcd-$(BUILT_ETCD)/bin/etcd,.cache/programs/etcd)
$(foreach version,$(BUILT_KUBERNETES),$(eval bin/bundle-$(version).tar: $(call etcd_for,$(version))))
$(BUILT_KUBERNETES:%=bin/bundle-%.tar): bin/bundle-%.tar: $(BUNDLE_INPUTS) .cache/built/kubernetes-% $(addprefix .cache/programs/,coredns pause busybox)
	@$(MAKE) bin/thole
	@tools/build-bundle.sh $@ $* .cache/built/kubernetes-$* $(call etcd_for,$*) $(addprefix .cache/programs/,coredns pause busybox)

$(BUILT_KUBERNETES:%=.cache/built/kubernetes-%) $(BUILT_ADDONS) $(KUBERNETES_TESTS) $(CAPI_CONTROLLERS):
	@tools/build-module.sh $@

.cache/built/etcd-$(BUILT_ETCD)/bin/etcd:
	@tools/build-module.sh .cache/built/etcd-$(BUILT_ETCD)

.cache/docker-registry:
	@tools/fetch-registry.sh $@

bin/talosctl: .cache/talosctl-$(TALOSCTL_VERSION) $(RELEASE)
	install -D $</bin/talosctl $@

# Only tests run these, so all but the standard library is compiled the quicker way.
bin/talosctl-%: tools/talosctl-%/go.mod tools/talosctl-%/go.sum
	go -C $(<D) build -gcflags='all=-l -dwarf=false' -gcflags=std= -ldflags '-s -w' -o '$(CURDIR)/$@' github.com/siderolabs/talos/cmd/talosctl

bin/kubectl: .cache/kubectl-$(KUBERNETES_VERSION) $(RELEASE)
	install -D $</bin/kubectl $@

.cache/kubernetes-$(KUBERNETES_VERSION) .cache/kubernetes-$(PREVIOUS_KUBERNETES) .cache/kubectl-$(KUBERNETES_VERSION) .cache/talosctl-$(TALOSCTL_VERSION) .cache/seaweedfs-$(SEAWEEDFS_VERSION) $(TRAEFIK) $(GOLANGCI_LINT):
	@tools/fetch.sh $@
