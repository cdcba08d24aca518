package device

import (
	"errors"
	"fmt"
	"regexp"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"
	"golang.org/x/time/rate"

	"github.com/dpdkswitchd/dpdkswitchd/hugepages"
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/dpdk"
)

// eal is written once, by StartDPDK.
var eal struct {
	started  bool
	settings datapath.EALSettings
	homeNode int // for devices that have no node of their own
	noPCI    bool
	log      *zap.Logger
}

// StartDPDK starts EAL and returns DPDK's version. Whether it succeeds or not,
// it cannot be tried again in this process. RunDir may be empty.
func StartDPDK(settings datapath.EALSettings, runDir string, log *zap.Logger) (version string, err error) {
	host, err := inspectHost()
	if err != nil {
		return "", err
	}
	plan, err := planEAL(settings, host)
	if err != nil {
		return "", err
	}
	if runDir != "" {
		for _, socket := range plan.guardMemifs(runDir) {
			removeDeadSocket(socket)
		}
	}
	log.Debug("starting DPDK", zap.Strings("arguments", plan.args))
	if err := dpdk.Start(plan.args, dpdkLogger(log)); err != nil {
		return "", explainEAL(err, settings)
	}
	if plan.fallback {
		log.Info("DPDK runs in ordinary memory, where only virtual devices work, because this process cannot get " + leastHugeMemory.String() +
			" of huge pages; for NICs and full speed, run \"dpdkswitchd hugepages --reserve\" as root and restart the switch")
	}
	eal.settings, eal.homeNode, eal.noPCI, eal.log = settings, hugepages.NodeOfCPU(plan.cores[0]), plan.noPCI, log
	eal.started = true
	return dpdk.Version(), nil
}

// guestIsAway matches what is no fault, and what the port's status tells.
var guestIsAway = regexp.MustCompile(`VHOST_CONFIG.*(failed to connect|Connection reset by peer|read message failed)`)

// dpdkLogger limits the rate, because a guest can make DPDK complain of every frame.
func dpdkLogger(log *zap.Logger) dpdk.Logger {
	complaints := rate.NewLimiter(rate.Every(time.Second), 20)
	return func(line string, complaint bool) {
		if complaint && !guestIsAway.MatchString(line) && complaints.Allow() {
			log.Warn("DPDK complains", zap.String("message", line))
		} else {
			log.Debug("DPDK says", zap.String("message", line))
		}
	}
}

func explainEAL(err error, settings datapath.EALSettings) error {
	switch {
	case errors.Is(err, unix.ENOMEM) && settings.SocketMem != "":
		return fmt.Errorf("%w; lower other_config:dpdk-socket-mem, or run \"dpdkswitchd hugepages --reserve --size SIZE\"", err)
	case errors.Is(err, unix.ENOMEM):
		return fmt.Errorf("%w; %s", err, memoryRemedy(true))
	case errors.Is(err, unix.EACCES) && settings.HugepageDir != "":
		return fmt.Errorf("%w; mount a writable hugetlbfs on %q, or remove other_config:dpdk-hugepage-dir", err, settings.HugepageDir)
	case settings.Extra != "":
		return fmt.Errorf("%w; correct other_config:dpdk-extra, which is %q", err, settings.Extra)
	}
	return fmt.Errorf("%w; check the other_config:dpdk-* settings", err)
}

func memoryRemedy(onHugePages bool) string {
	if onHugePages {
		return "reserve more huge pages with \"dpdkswitchd hugepages --reserve --size SIZE\", or raise the limit in other_config:dpdk-socket-limit or dpdk-extra"
	}
	return "give DPDK more memory with \"-m MEGABYTES\" in other_config:dpdk-extra, or reserve huge pages with \"dpdkswitchd hugepages --reserve\""
}

// host is what the choice of EAL's arguments depends on.
type host struct {
	cores     []int // that the forwarder may run on
	hugePages bool  // whether it can get leastHugeMemory
	physical  bool  // its NICs would be given physical addresses
	pid       int
}

const leastHugeMemory = 2 * hugepages.Base

func inspectHost() (host, error) {
	h := host{pid: unix.Getpid(), physical: needsPhysicalAddresses(string(hugepages.System))}
	var affinity unix.CPUSet
	if err := unix.SchedGetaffinity(h.pid, &affinity); err != nil {
		return h, fmt.Errorf("read the forwarder's cores: %w", err)
	}
	for core := 0; len(h.cores) < affinity.Count(); core++ {
		if affinity.IsSet(core) {
			h.cores = append(h.cores, core)
		}
	}
	pools, err := hugepages.System.Pools()
	for _, pool := range pools {
		h.hugePages = h.hugePages || pool.FreeSize() >= leastHugeMemory && pool.Usable()
	}
	return h, err
}
