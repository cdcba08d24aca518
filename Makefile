# "make demo" and "make test" install the Debian packages that they lack.
# Both need root for network namespaces, and use sudo when run as another user.

SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
BINARY := bin/dpdkswitchd

.PHONY: build bench package check-install check-clients check-fleet check-nics check-releases check-upgrade cross fuzz test race chaos lint demo clean

build:
	@ci/install-packages build
	go build $(BUILDFLAGS) -o $(BINARY) ./cmd/dpdkswitchd

# The package takes its version from git, whatever GOFLAGS says.
package: BUILDFLAGS += -buildvcs=true
package: build
	@ci/install-packages package
	packaging/build-deb $(BINARY)

# Each check has a clean Debian root of its own, under systemd. "go" installs the last commit.
# With RELEASE=trixie or sid, the package is built in that release, and checked there.
AS_ROOT := $(SUDO) env "PATH=$$PATH" "HOME=$$HOME"
RELEASE ?= bookworm
INSTALLS ?= deb go from-ovs boot
check-install:
	@ci/install-packages install
	$(if $(filter bookworm,$(RELEASE)),$(MAKE),$(AS_ROOT) ci/in-release $(RELEASE) make) package
	for check in $(INSTALLS); do $(AS_ROOT) RELEASE=$(RELEASE) ci/install/in-clean-root $$check || exit; done

check-clients:
	$(MAKE) check-install INSTALLS='mininet neutron'

# The tests, with each release's DPDK, Open vSwitch and OVN.
RELEASES ?= bookworm trixie sid
check-releases:
	@ci/install-packages install
	for release in $(RELEASES); do \
		$(AS_ROOT) ci/in-release $$release make test TESTFLAGS="$(TESTFLAGS)" TESTS='$(TESTS)' || failed="$$failed $$release"; \
	done; [ -z "$$failed" ] || { echo "the tests failed on:$$failed"; exit 1; }

# On an emulated machine with PCI devices. NICS picks some of the tests.
NICS ?= TestNIC
check-nics: build
	@ci/install-packages demo test install
	go test -c -o bin/ci.test ./ci
	$(SUDO) ci/nics/boot $(BINARY) bin/ci.test '$(NICS)'

# The handover between two builds whose protocols differ: its tests at length, and then its gaps.
UPGRADES ?= 20
check-upgrade: build
	@ci/install-packages demo test install
	ci/build-other $(BINARY)-other
	go test -count=1 -v -timeout 30m -run 'Handover|NextForwarder|OldForwarder|Upgrade|BesideTheOld' -bench 'Upgrade|Kill' -benchtime $(UPGRADES)x \
		-exec "$(SUDO) env DPDKSWITCHD=$(abspath $(BINARY)) DPDKSWITCHD_OTHER=$(abspath $(BINARY))-other DPDKSWITCHD_QEMU=$$($(SUDO) ci/nics/tools)" \
		./ci -upgrade.rounds=$(UPGRADES)

# The packages that need no cgo, and their tests, must compile for arm64 too.
cross:
	ci/cross arm64

FUZZTIME ?= 10s
fuzz:
	ci/fuzz $(FUZZTIME) '$(FUZZ)'

TESTS ?= ./...
test: build
	@ci/install-packages demo test
	go test -count=1 -timeout 12m -exec '$(SUDO) env DPDKSWITCHD=$(abspath $(BINARY))' $(TESTFLAGS) $(TESTS)

# Under the race detector: the packages that start goroutines, all of which check for leaks,
# and then the chaos test, with both processes.
RACE_PACKAGES ?= $(sort $(dir $(shell grep -rl --include='*_test.go' goleak .)))
RACE_E2E ?= TestChaos

race:
	@ci/install-packages build demo test
	go test -race -count=1 -timeout 12m -exec '$(SUDO) env' $(RACE_PACKAGES)
	go build -race -o $(BINARY)-race ./cmd/dpdkswitchd
	go test -count=1 -exec '$(SUDO) env DPDKSWITCHD=$(abspath $(BINARY))-race' -run '$(RACE_E2E)' ./ci

check-fleet: build
	@ci/install-packages demo test
	go test -count=1 -v -exec '$(SUDO) env DPDKSWITCHD=$(abspath $(BINARY))' -run TestWatchKeepsAFleet ./ci -fleet.size=50

CHAOSTIME ?= 30m
SEED ?= 0
chaos: build
	@ci/install-packages demo test
	go test -count=1 -timeout 0 -v -exec '$(SUDO) env DPDKSWITCHD=$(abspath $(BINARY))' -run TestChaos ./ci -chaos.time=$(CHAOSTIME) -chaos.seed=$(SEED)

lint:
	@ci/install-packages build lint
	ci/lint

demo: build
	@ci/install-packages demo
	$(SUDO) ci/demo $(BINARY)

# VPP=DIR adds the VPP whose bin/vpp is in that directory.
BENCHFLAGS ?= all --ovs --runs 3 --window 250ms --html bin/bench.html --json bin/bench.json --markdown bin/bench.md

bench: build
	@ci/install-packages bench
	$(SUDO) $(BINARY) hugepages --reserve --size $(if $(VPP),3G,2G) >/dev/null
	$(SUDO) $(BINARY) bench $(BENCHFLAGS) $(if $(VPP),--vpp $(VPP))

clean:
	rm -rf bin
