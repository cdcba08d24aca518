package ci

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
)

func kernelWorkers(s *harness.Switch) (count int) {
	for _, w := range snapshotOf(s).Workers {
		if !w.IsPMD && w.Packets > 0 {
			count++
		}
	}
	return count
}

// It is not parallel, as it keeps every core busy.
func TestKernelPortsSpreadOverWorkers(t *testing.T) {
	const senders, window = 2, 500
	s := harness.Start(t, "n-kernel-workers=2")
	s.AddBridge("br0")
	s.Veth("sink", s.Host, "sink-w")
	s.AddPort("br0", "sink", 9)
	var stop atomic.Bool
	var flooding sync.WaitGroup
	defer flooding.Wait()
	defer stop.Store(true)
	for port := 1; port <= senders; port++ {
		wire := s.AddWire("br0", fmt.Sprint("p", port), port)
		// The copies make a frame cost the worker far more than its sender.
		s.AddFlows("br0", fmt.Sprintf("in_port=%d,actions=%sin_port", port, strings.Repeat("9,", 50)))
		flooding.Go(func() {
			for n := 0; !stop.Load(); n++ {
				if err := wire.TrySend(serialFrame(0, n)); err != nil {
					t.Error(err)
				}
				if n < window {
					continue
				}
				if got, err := wire.TryReceive(harness.Patience); string(got) != string(serialFrame(0, n-window)) {
					t.Errorf("on port %d, frame %d was lost or overtaken: %v", port, n-window, err)
					return
				}
			}
		})
	}
	harness.Eventually(t, "a second worker to forward", func() bool { return kernelWorkers(s) == 2 })
	s.AddFlows("br0", "priority=65535,arp,actions=drop") // whose barrier both must answer
	s.Set("n-kernel-workers=1")
	if count := kernelWorkers(s); count != 1 {
		t.Errorf("%d workers are left", count)
	}
}
