package doctor

import (
	"fmt"
	"math/big"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/dpdkswitchd/dpdkswitchd/hugepages"
)

// Host is a machine, and what the switch uses of it.
type Host struct {
	Sysfs hugepages.Sysfs
	// UsesDPDK says that some port needs DPDK's memory.
	UsesDPDK bool
	NICs     []NIC
	PMDs     []int // their cores
}

// NIC is a PCI device that an interface asks for.
type NIC struct {
	Interface, Address string
	Works              bool
}

const restart = "systemctl restart dpdkswitchd"

func (h *Host) path(format string, args ...any) string {
	return filepath.Join(string(h.Sysfs), fmt.Sprintf(format, args...))
}

// read returns "" for a file that the kernel does not offer.
func (h *Host) read(format string, args ...any) string {
	text, _ := os.ReadFile(h.path(format, args...))
	return strings.TrimSpace(string(text))
}

// cores reads a list such as "1,4-7".
func (h *Host) cores(format string, args ...any) (cores []int) {
	for span := range strings.SplitSeq(h.read(format, args...), ",") {
		var first, last int
		n, _ := fmt.Sscanf(span, "%d-%d", &first, &last)
		for core := first; n > 0 && core <= max(first, last); core++ {
			cores = append(cores, core)
		}
	}
	return cores
}

func list(cores []int) string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(cores), "[]"), " ", ",")
}

func setPMDs(cores []int) string {
	var mask big.Int
	for _, core := range cores {
		mask.SetBit(&mask, core, 1)
	}
	return "ovs-vsctl set Open_vSwitch . other_config:pmd-cpu-mask=0x" + mask.Text(16)
}

func bootWith(options string) string {
	return fmt.Sprintf(`echo 'GRUB_CMDLINE_LINUX="$GRUB_CMDLINE_LINUX %s"' >>/etc/default/grub && update-grub  # and reboot`, options)
}

// Check adds what is wrong with the machine. It returns the interfaces whose failure it has explained.
func (h *Host) Check(r *Report) (explained []string) {
	pages := h.checkHugePages(r)
	for _, nic := range h.NICs {
		before := len(r.Findings)
		if h.checkBinding(r, nic); !nic.Works && (len(r.Findings) > before || !pages) {
			explained = append(explained, nic.Interface)
		}
	}
	h.checkNodes(r)
	h.checkCores(r)
	return explained
}

// nodes returns the NUMA nodes of the NICs, with an interface on each.
func (h *Host) nodes() map[int]string {
	nodes := map[int]string{}
	for _, nic := range h.NICs {
		if node, err := strconv.Atoi(h.read("bus/pci/devices/%s/numa_node", nic.Address)); err == nil && node >= 0 {
			nodes[node] = nic.Interface
		}
	}
	return nodes
}

// checkHugePages reports whether the machine has any.
func (h *Host) checkHugePages(r *Report) bool {
	pools, _ := h.Sysfs.Pools() // pools that cannot be read are of no use
	pools = slices.DeleteFunc(pools, func(p hugepages.Pool) bool { return p.Total == 0 })
	reserve := fmt.Sprint("dpdkswitchd hugepages --reserve --nics ", len(h.NICs))
	switch {
	case len(pools) > 0:
		for node, name := range h.nodes() {
			if !slices.ContainsFunc(pools, func(p hugepages.Pool) bool { return p.Node == node }) {
				r.Add(Advice, fmt.Sprintf("%s --node %d && %s", reserve, node, restart),
					"NUMA node %d has no huge pages, so the frames of %s lie in another node's memory", node, name)
			}
		}
	case len(h.NICs) > 0:
		r.Add(Problem, reserve+" && "+restart, "there are no huge pages, and a NIC cannot work without them")
	case h.UsesDPDK:
		r.Add(Advice, reserve+" && "+restart, "there are no huge pages, so DPDK runs more slowly in ordinary memory")
	}
	return len(pools) > 0
}

func (h *Host) checkBinding(r *Report, nic NIC) {
	link := func(name string) string {
		target, _ := os.Readlink(h.path("bus/pci/devices/%s/%s", nic.Address, name)) // "" if there is none
		return target[strings.LastIndex(target, "/")+1:]
	}
	_, absent := os.Stat(h.path("bus/pci/devices/%s", nic.Address))
	driver, isolated := link("driver"), link("iommu_group") != "" && h.read("bus/pci/devices/%s/iommu_group/name", nic.Address) != "vfio-noiommu"
	bind := "modprobe vfio-pci && " + Command("dpdk-devbind.py", "--bind=vfio-pci", nic.Address)
	switch {
	case absent != nil:
		r.Add(Problem, "dpdk-devbind.py --status-dev net && "+Command("ovs-vsctl", "set", "Interface", nic.Interface, "options:dpdk-devargs=ADDRESS"),
			"%s: the machine has no PCI device %s", nic.Interface, nic.Address)
	case strings.HasPrefix(driver, "mlx") || driver == "mana": // DPDK shares these with the kernel
	case !isolated && nic.Works:
		r.Add(Advice, bootWith("intel_iommu=on iommu=pt"), "%s: %s is behind no IOMMU, so it can write to any memory", nic.Interface, nic.Address)
	case !isolated:
		r.Add(Problem, bootWith("intel_iommu=on iommu=pt"),
			"%s: %s is behind no IOMMU, which vfio-pci needs; VT-d or AMD-Vi must be on in the firmware too", nic.Interface, nic.Address)
	case driver != "vfio-pci" && !nic.Works:
		r.Add(Problem, bind, "%s: %s is not bound to vfio-pci", nic.Interface, nic.Address)
	}
}

// spareCore returns the last core of a node that shares its hardware with no PMD, and with no core 0.
func (h *Host) spareCore(node int) (core int, ok bool) {
	for _, core := range slices.Backward(h.cores("devices/system/node/node%d/cpulist", node)) {
		taken := func(sibling int) bool { return sibling == 0 || slices.Contains(h.PMDs, sibling) }
		if !slices.ContainsFunc(append(h.siblings(core), core), taken) {
			return core, true
		}
	}
	return 0, false
}

func (h *Host) siblings(core int) []int {
	return h.cores("devices/system/cpu/cpu%d/topology/thread_siblings_list", core)
}

func (h *Host) checkNodes(r *Report) {
	for node, name := range h.nodes() {
		polled := slices.ContainsFunc(h.PMDs, func(core int) bool { return h.Sysfs.NodeOfCPU(core) == node })
		if core, ok := h.spareCore(node); ok && !polled && len(h.PMDs) > 0 {
			r.Add(Advice, setPMDs(append(slices.Clone(h.PMDs), core)), "no PMD runs on NUMA node %d, so %s is polled from another node", node, name)
		}
	}
}

func (h *Host) checkCores(r *Report) {
	isolated, shared := h.cores("devices/system/cpu/isolated"), []int(nil)
	for i, core := range h.PMDs {
		others := slices.Delete(slices.Clone(h.PMDs), i, i+1)
		spare, ok := h.spareCore(h.Sysfs.NodeOfCPU(core))
		twin := slices.IndexFunc(h.PMDs[:i], func(other int) bool { return slices.Contains(h.siblings(core), other) })
		switch {
		case ok && core == 0:
			r.Add(Advice, setPMDs(append(others, spare)), "a PMD runs on core 0, where the kernel does work that cannot be moved")
		case ok && twin >= 0:
			r.Add(Advice, setPMDs(append(others, spare)), "the PMDs on cores %d and %d are threads of one physical core", h.PMDs[twin], core)
		case core != 0 && !slices.Contains(isolated, core):
			shared = append(shared, core)
		}
		if governor := h.read("devices/system/cpu/cpu%d/cpufreq/scaling_governor", core); governor != "" && governor != "performance" {
			r.Add(Advice, fmt.Sprintf("echo performance >/sys/devices/system/cpu/cpu%d/cpufreq/scaling_governor", core),
				"core %d has the %s governor, which slows a PMD down whenever it has slept", core, governor)
		}
	}
	if len(shared) > 0 {
		all := list(slices.Sorted(slices.Values(append(isolated, shared...))))
		r.Add(Advice, bootWith(fmt.Sprintf("isolcpus=%[1]s nohz_full=%[1]s", all)),
			"other tasks may run on the cores of PMDs (%s), and stall them for longer than a receive ring lasts", list(shared))
	}
}
