package perf

import (
	"context"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
)

const (
	coverageGap    = 5 * time.Second
	coverageWindow = time.Hour
)

// ovsDropNames are Open vSwitch's names for the drops that it counts too.
var ovsDropNames = map[datapath.DropReason]string{
	datapath.DropByRule:             "drop_action_of_pipeline",
	datapath.DropTableMiss:          "drop_action_of_pipeline",
	datapath.DropTooDeep:            "drop_action_recursion_too_deep",
	datapath.DropFragment:           "drop_action_ip_frag",
	datapath.DropCongestion:         "drop_action_congestion",
	datapath.DropMeter:              "datapath_drop_meter",
	datapath.DropRunt:               "datapath_drop_rx_invalid_packet",
	datapath.DropMissQueueFull:      "datapath_drop_upcall_error",
	datapath.DropUpcallQueueFull:    "datapath_drop_userspace_action_error",
	datapath.DropRecirculationLimit: "datapath_drop_recirc_error",
	datapath.DropBadTunnelHeader:    "datapath_drop_tunnel_pop_error",
	datapath.DropNoTunnelPort:       "datapath_drop_invalid_tnl_port",
	datapath.DropNoPort:             "datapath_drop_invalid_port",
}

type coverageSample struct {
	at     time.Time
	totals map[string]uint64
}

func (s *Snapshot) coverage() coverageSample {
	cache := &s.SlowPath.Cache
	totals := map[string]uint64{
		"netdev_received": s.Rx.Packets, "netdev_sent": s.Tx.Packets,
		"megaflow_miss": cache.Misses, "megaflow_uncached": cache.Uncached, "megaflow_expired": cache.Expired,
		"megaflow_revalidated": cache.Revalidated, "megaflow_replaced": cache.Replaced,
		"conntrack_created": s.Conntrack.Created, "conntrack_full": s.Conntrack.TableFull, "conntrack_evicted": s.Conntrack.Evicted,
	}
	for reason := range datapath.NumDropReasons {
		name, shared := ovsDropNames[reason]
		if !shared {
			name = "datapath_drop_" + reason.String()
		}
		totals[name] += s.Drops[reason.String()]
	}
	return coverageSample{s.Time, totals}
}

// Run keeps the history from which coverage/show gives rates, until ctx ends.
func (m *Monitor) Run(ctx context.Context) {
	for tick := time.Tick(coverageGap); m.Switch != nil; {
		sample := m.Gather().coverage()
		m.mu.Lock()
		m.history = append(m.history[max(0, len(m.history)-int(coverageWindow/coverageGap)):], sample)
		m.mu.Unlock()
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
	}
}

// event is a counter and its rates a second.
type event struct {
	Total                              uint64
	Last5Seconds, LastMinute, LastHour float64
}

type coverageReport map[string]event

func (m *Monitor) showCoverage([]string) (fmt.Stringer, error) {
	now := m.Gather().coverage()
	m.mu.Lock()
	defer m.mu.Unlock()
	r := coverageReport{}
	for name, total := range now.totals {
		rate := func(window time.Duration) float64 {
			if len(m.history) == 0 {
				return 0
			}
			then := m.history[max(0, len(m.history)-1-int(window/coverageGap))]
			return float64(total-min(total, then.totals[name])) / max(now.at.Sub(then.at), window).Seconds()
		}
		r[name] = event{total, rate(coverageGap), rate(time.Minute), rate(coverageWindow)}
	}
	return r, nil
}

func (r coverageReport) String() string {
	hit := slices.DeleteFunc(slices.Sorted(maps.Keys(r)), func(name string) bool { return r[name].Total == 0 })
	var out text
	out.line("Event coverage, avg rate over last: 5 seconds, last minute, last hour,  hash=%08x:", crc32.ChecksumIEEE([]byte(strings.Join(hit, " "))))
	for _, name := range hit {
		out.line("%-24s %5.1f/sec %9.3f/sec %13.4f/sec   total: %d", name, r[name].Last5Seconds, r[name].LastMinute, r[name].LastHour, r[name].Total)
	}
	out.line("%d events never hit", len(r)-len(hit))
	return out.String()
}

func (m *Monitor) readCounter(args []string) (string, error) {
	totals := m.Gather().coverage().totals
	total, known := totals[args[0]]
	if !known {
		return "", fmt.Errorf("no counter is named %q; there are: %s", args[0], strings.Join(slices.Sorted(maps.Keys(totals)), ", "))
	}
	return fmt.Sprintln(total), nil
}
