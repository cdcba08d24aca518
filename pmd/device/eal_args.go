package device

import (
	"fmt"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/google/shlex"

	"github.com/dpdkswitchd/dpdkswitchd/hugepages"
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
)

// ordinaryMemory is what DPDK may use without huge pages. Only what it touches is committed.
const ordinaryMemory = hugepages.GiB

// ealPlan is EAL's command line. Whatever dpdk-extra says wins over the
// settings, and those win over the defaults.
type ealPlan struct {
	args     []string
	cores    []int // of EAL's own threads
	fallback bool  // to ordinary memory, which nobody asked for
	noPCI    bool
}

func planEAL(settings datapath.EALSettings, h host) (*ealPlan, error) {
	extra, err := shlex.Split(settings.Extra)
	if err != nil {
		return nil, fmt.Errorf("other_config:dpdk-extra is not a list of arguments (%w); close its quotes", err)
	}
	p := &ealPlan{args: extra, cores: h.cores}
	if p.has("-h", "--help") {
		return nil, fmt.Errorf("other_config:dpdk-extra asks for help; remove that, and run \"dpdk-testpmd --help\" for EAL's options")
	}
	if err := p.planCores(settings.LcoreMask); err != nil {
		return nil, err
	}
	if err := checkSocketSizes(settings); err != nil {
		return nil, err
	}
	askedForPages := settings.HugepageDir != "" || settings.SocketMem != "" || p.has("--huge-dir", "--socket-mem", "--numa-mem")
	p.fallback = !h.hugePages && !askedForPages && !p.has("--no-huge")
	if p.fallback || p.has("--no-huge") {
		p.planOrdinaryMemory()
	} else {
		p.planHugePages(settings, h.pid)
		p.planPCI(h)
	}
	if !p.has("--telemetry") {
		p.add("--no-telemetry") // its socket would collide with another switch's
	}
	p.noPCI = p.has("--no-pci")
	return p, nil
}

// has reports whether any of the options is given, alone or joined to its value.
func (p *ealPlan) has(options ...string) bool {
	return slices.ContainsFunc(p.args, func(arg string) bool {
		name, _, _ := strings.Cut(arg, "=")
		if len(arg) > 2 && arg[0] == '-' && arg[1] != '-' {
			name = arg[:2]
		}
		return slices.Contains(options, name)
	})
}

// add puts an option in front, unless it is given already.
func (p *ealPlan) add(option string, value ...string) {
	if !p.has(option) {
		p.args = slices.Concat([]string{option}, value, p.args)
	}
}

// planCores gives EAL one lcore. PMDs register themselves later.
func (p *ealPlan) planCores(mask string) error {
	if mask != "" {
		bits, ok := new(big.Int).SetString(strings.TrimPrefix(strings.ToLower(strings.TrimSpace(mask)), "0x"), 16)
		if !ok || bits.Sign() <= 0 {
			return fmt.Errorf("other_config:dpdk-lcore-mask is %q; write a hexadecimal mask of at least one core, or remove it", mask)
		}
		p.cores = nil
		for core := range bits.BitLen() {
			if bits.Bit(core) != 0 {
				p.cores = append(p.cores, core)
			}
		}
	}
	if !p.has("-c", "-l") {
		p.add("--lcores", "0@("+strings.Join(strings.Fields(strings.Trim(fmt.Sprint(p.cores), "[]")), ",")+")")
	}
	return nil
}

func checkSocketSizes(settings datapath.EALSettings) error {
	sizes := regexp.MustCompile(`^(\d+(,\d+)*)?$`)
	for key, value := range map[string]string{"dpdk-socket-mem": settings.SocketMem, "dpdk-socket-limit": settings.SocketLimit} {
		if !sizes.MatchString(value) {
			return fmt.Errorf("other_config:%s is %q; write the megabytes for each NUMA node, as in 1024,1024", key, value)
		}
	}
	return nil
}

func megabytes(size hugepages.Size) string { return strconv.Itoa(int(size / hugepages.MiB)) }

func (p *ealPlan) planOrdinaryMemory() {
	// These say how to use huge pages, and EAL refuses them when there are none.
	p.args = slices.DeleteFunc(p.args, func(arg string) bool {
		return arg == "--in-memory" || arg == "--single-file-segments" || arg == "--match-allocations" || strings.HasPrefix(arg, "--huge-unlink")
	})
	p.add("--no-huge")
	p.add("--no-shconf")
	p.add("-m", megabytes(ordinaryMemory))
	p.add("--iova-mode", "va")
	if !p.has("-a", "--allow") {
		p.add("--no-pci")
	}
}

func (p *ealPlan) planHugePages(settings datapath.EALSettings, pid int) {
	if settings.HugepageDir != "" {
		p.add("--huge-dir", settings.HugepageDir)
	}
	switch {
	case p.has("--in-memory", "--file-prefix", "--proc-type"):
	case p.has("--huge-dir", "--legacy-mem", "--huge-unlink"):
		// Files of our own, which go with the process.
		p.add("--file-prefix", fmt.Sprint("dpdkswitchd", pid))
		p.add("--no-shconf")
		if !p.has("--single-file-segments") {
			p.add("--huge-unlink")
		}
	default:
		p.add("--in-memory")
	}
	if p.has("--in-memory") {
		p.add("--single-file-segments") // virtio_user can share only a few files
	}
	switch {
	case p.has("-m", "--socket-mem", "--numa-mem"):
	case settings.SocketMem != "":
		p.add("--socket-mem", settings.SocketMem)
	case !p.has("--legacy-mem") && settings.SocketLimit == "":
		// Never given back, so that large segments come and go without system calls.
		p.add("-m", megabytes(hugepages.Base))
	}
	if settings.SocketLimit != "" && !p.has("--numa-limit") {
		p.add("--socket-limit", settings.SocketLimit)
	}
}

// planPCI keeps EAL from attaching NICs at its start, as each port brings its own arguments.
func (p *ealPlan) planPCI(h host) {
	const noNIC = "0000:00:00.0" // a list of allowed devices cannot be empty
	if p.has("--no-pci", "-b", "--block") {
		return
	}
	if !p.has("--allow") {
		p.add("-a", noNIC)
	}
	if h.physical {
		p.add("--iova-mode", "pa") // EAL would learn that only from the devices that it attaches
	}
}
