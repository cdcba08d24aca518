package ci

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

var processNames = [2]string{"control", "the forwarder"}

// gauges watch what a leak would raise.
type gauges struct {
	atStart, latest holdings
	resident        [2][]int // in KiB, of each process, after each fault that both outlived
	rounds          int
}

// holdings is what the switch holds with no passing port and no traffic.
type holdings struct {
	descriptors [2][]string // of each process, by what they lead to
	mbufs       int
}

func (c *chaos) pids() [2]int {
	others := slices.DeleteFunc(c.Pids(), func(pid int) bool { return pid == c.Daemon.Pid })
	if len(others) != 1 {
		c.T.Fatalf("beside control, the host has the processes %v", others)
	}
	return [2]int{c.Daemon.Pid, others[0]}
}

func (c *chaos) held() (h holdings) {
	for i, pid := range c.pids() {
		links, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid)) // the pattern is well formed
		for _, link := range links {
			// DPDK has a descriptor for each huge page. Those count as memory.
			if target, err := os.Readlink(link); err == nil && !strings.Contains(target, "memfd:seg_") {
				h.descriptors[i] = append(h.descriptors[i], target)
			}
		}
	}
	for _, pool := range snapshotOf(c.Switch).Pools {
		h.mbufs += pool.InUse
	}
	return h
}

// atRest calls f with the switch in the same state each time.
func (c *chaos) atRest(f func()) {
	defer c.holdStill()()
	c.removePassingPorts()
	c.awaitController(true)
	f()
}

func (c *chaos) holdings() (h holdings) {
	c.atRest(func() { h = c.held() })
	return h
}

func (c *chaos) checkHoldings() {
	g := &c.gauges
	var now holdings
	c.atRest(func() {
		c.await("descriptors and mbufs to be as few as at the start", func() (amiss []string) {
			now = c.held()
			for i, name := range processNames {
				if len(now.descriptors[i]) > len(g.atStart.descriptors[i]) {
					amiss = append(amiss, fmt.Sprintf("%s had the descriptors\n%v\nand has\n%v", name, g.atStart.descriptors[i], now.descriptors[i]))
				}
			}
			if now.mbufs > g.atStart.mbufs {
				amiss = append(amiss, fmt.Sprintf("%d mbufs are in use, and were %d", now.mbufs, g.atStart.mbufs))
			}
			return amiss
		})
	})
	g.latest = now
	g.rounds++
}

func (g *gauges) summary() string {
	return fmt.Sprintf("at the start, and after the last of %d rounds: %d and %d descriptors in control, %d and %d in the forwarder, %d and %d mbufs in use", g.rounds,
		len(g.atStart.descriptors[0]), len(g.latest.descriptors[0]), len(g.atStart.descriptors[1]), len(g.latest.descriptors[1]), g.atStart.mbufs, g.latest.mbufs)
}

var residentLines = regexp.MustCompile(`(?m)^(?:VmRSS|HugetlbPages):\s*(\d+) kB`)

func (c *chaos) sampleMemory() {
	for i, pid := range c.pids() {
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		if err != nil {
			c.T.Fatal(err)
		}
		total := 0
		for _, line := range residentLines.FindAllSubmatch(status, -1) {
			size, _ := strconv.Atoi(string(line[1]))
			total += size
		}
		c.gauges.resident[i] = append(c.gauges.resident[i], total)
	}
}

// checkMemory compares the peak of the last fifth of the samples with that of the middle one.
func (c *chaos) checkMemory(sampledFor time.Duration) {
	const parts = 5
	allowance := 16 // MiB
	// The forwarder leaves its garbage until there are 64 MiB, which takes it some minutes.
	if sampledFor < 15*time.Minute {
		allowance += 64
	}
	for i, samples := range c.gauges.resident {
		var peaks [parts]int
		for n, size := range samples {
			peaks[n*parts/len(samples)] = max(peaks[n*parts/len(samples)], size>>10)
		}
		c.T.Logf("peak memory of %s, huge pages included, in each fifth of %v without kills: %v MiB", processNames[i], sampledFor.Round(time.Second), peaks)
		if peaks[parts-1] > peaks[parts/2]+allowance {
			c.T.Errorf("%s grew by more than %d MiB", processNames[i], allowance)
		}
	}
}
