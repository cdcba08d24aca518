package bench

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/dpdkswitchd/dpdkswitchd/hugepages"
)

// vpp is a private FD.io VPP. It takes no OpenFlow, so a workload sets up its own features to do the same job.
// Its ports have the names that they have on the other switches.
type vpp struct {
	*subject
	build string // the directory that has bin/vpp and bin/vppctl

	heap hugepages.Size
	// dropsCount credits it with the frames that it drops, where it must drop some that the others forward.
	dropsCount     bool
	received, sent uint64 // when they were last read
}

func vppVersion(m machine, build string) (string, error) {
	const needed = 2 * hugepages.GiB
	out, err := exec.Command(filepath.Join(build, "bin/vpp"), "--version").Output()
	switch version := regexp.MustCompile(`\d+\.\d+\S*`).Find(out); {
	case err != nil:
		return "", fmt.Errorf("%w; give --vpp the directory that has VPP's bin/vpp and bin/vppctl, such as /usr", err)
	case !m.root || freeHugePages() < needed:
		return "", errors.New("VPP needs root and huge pages; as root, run \"dpdkswitchd hugepages --reserve --size 3G\" and try again")
	default:
		return "VPP " + strings.TrimSuffix(string(version), "-release"), nil
	}
}

func (s *subject) measureVPP(build string, w Workload) []float64 {
	return s.attend(func() []float64 {
		const leastShare = 0.8
		v := &vpp{subject: s, build: build, heap: 256 * hugepages.MiB}
		s.countSent = v.count
		values := w.onVPP(v)
		if float64(v.sent) < leastShare*float64(v.received) {
			s.check(fmt.Errorf("it sent only %d of %d frames", v.sent, v.received))
		}
		return values
	})
}

// start runs VPP with the sources, two sinks, and a configuration. The sources come up last.
func (v *vpp) start(commands []string, sources ...iface) {
	ports, devices := slices.Concat(sources, []iface{sink(firstSink), sink(firstSink + 1)}), ""
	for _, port := range ports {
		devices += " vdev " + port.options["dpdk-devargs"]
	}
	v.check(os.WriteFile(v.path("startup.conf"), fmt.Appendf(nil, `
		unix { nodaemon runtime-dir %s cli-listen %s }
		api-segment { prefix %s }
		cpu { main-core %d corelist-workers %d }
		memory { main-heap-size %dM main-heap-page-size default-hugepage }
		statseg { size %[6]dM }
		buffers { buffers-per-numa %d }
		dpdk { no-pci no-multi-seg no-tx-checksum-offload %s }
	`, v.dir, v.path("cli.sock"), filepath.Base(v.dir), v.control, v.pmd, v.heap/hugepages.MiB, v.replayed+1<<14, devices), 0o600))
	v.spawn("taskset", "-c", fmt.Sprint(v.control, ",", v.pmd), filepath.Join(v.build, "bin/vpp"), "-c", v.path("startup.conf"))
	v.await("VPP's socket", func() bool { _, err := os.Stat(v.path("cli.sock")); return err == nil })
	var found [][]string
	v.await("VPP's devices", func() bool {
		found = regexp.MustCompile(`(?m)^(\S*Ethernet\S+) +(\d+)`).FindAllStringSubmatch(v.cli("show interface"), -1)
		return len(found) == len(ports)
	})
	var names, ups []string
	for _, device := range found {
		index, _ := strconv.Atoi(device[2]) // they count from 1, in the order of their arguments
		names = append(names, fmt.Sprint("set interface name ", device[1], " ", ports[index-1].name))
	}
	for _, port := range ports {
		ups = append(ups, "set interface state "+port.name+" up")
	}
	v.configure(slices.Concat(names, ups[len(sources):], commands, ups[:len(sources)]))
}

func (v *vpp) cli(command string) string {
	return string(v.execute(filepath.Join(v.build, "bin/vppctl"), "-s", v.path("cli.sock"), command))
}

func (v *vpp) configure(commands []string) {
	v.check(os.WriteFile(v.path("commands"), []byte(strings.Join(commands, "\n")+"\n"), 0o600))
	if answer := v.cli("exec " + v.path("commands")); strings.Contains(answer, "CLI line error") {
		v.check(fmt.Errorf("it refused a command; it needs the dpdk, acl, nat and vxlan plugins: %.300s", answer))
	}
}

var vppCounter = regexp.MustCompile(`(?m)^\S+|([rt]x) packets +(\d+)`)

func (v *vpp) count() uint64 {
	v.received, v.sent = 0, 0
	device := ""
	for _, found := range vppCounter.FindAllStringSubmatch(v.cli("show interface"), -1) {
		switch count, _ := strconv.ParseUint(found[2], 10, 64); {
		case found[1] == "":
			device = found[0]
		case !strings.HasPrefix(device, "p"): // a tunnel counts the same frames again
		case found[1] == "rx":
			v.received += count
		default:
			v.sent += count
		}
	}
	if v.dropsCount {
		return v.received
	}
	return v.sent
}

func (v *vpp) replay(commands []string, sources ...[][]byte) []float64 {
	v.start(commands, v.sources(sources)...)
	return v.repeat(func() float64 { return v.steadyRate(bridge) })
}

// startFed returns the generator's argument for sending into port 1.
func (v *vpp) startFed(commands []string) string {
	port, peer := v.memif(1)
	port.options["dpdk-devargs"] += ",mac=02:00:00:00:00:02"
	v.start(commands, port)
	return "--tx=" + peer
}
