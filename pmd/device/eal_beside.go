package device

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/google/shlex"

	"github.com/dpdkswitchd/dpdkswitchd/hugepages"
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/dpdk"
)

// HugeBytes returns how much of huge pages EAL holds on each NUMA node, and whether it runs.
func HugeBytes() (held map[int]uint64, started bool) {
	if !eal.started {
		return nil, false
	}
	return dpdk.HugeBytes(), true
}

// Obstacle tells why EAL cannot start beside another that holds so much on each NUMA node, or is empty.
func Obstacle(settings datapath.EALSettings, held map[int]uint64) string {
	pools, _ := hugepages.System.Pools() // StartDPDK reports that
	return obstacle(settings, held, pools)
}

func obstacle(settings datapath.EALSettings, held map[int]uint64, pools []hugepages.Pool) string {
	extra, _ := shlex.Split(settings.Extra) // likewise
	given := ealPlan{args: extra}
	for _, option := range []string{"-a", "--allow", "-b", "--block", "--vdev", "--file-prefix", "--proc-type", "--telemetry"} {
		if given.has(option) {
			return fmt.Sprintf("%s in other_config:dpdk-extra takes what only one process can have", option)
		}
	}
	if given.has("--no-huge") {
		return ""
	}
	asked := strings.Split(settings.SocketMem, ",")
	for node, bytes := range held {
		needed, free := max(hugepages.Size(bytes), leastHugeMemory), hugepages.Size(0)
		if node < len(asked) {
			megabytes, _ := strconv.Atoi(asked[node]) // likewise
			needed = max(needed, hugepages.Size(megabytes)*hugepages.MiB)
		}
		for _, pool := range pools {
			if pool.Node == node {
				free += pool.FreeSize()
			}
		}
		if free < needed {
			return fmt.Sprintf("NUMA node %d has %v of huge pages free, and a second forwarder needs %v", node, free, needed)
		}
	}
	return ""
}
