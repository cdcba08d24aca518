package ci

import (
	"bytes"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
)

// streamInOrder keeps numbered frames in flight until stop is set, and fails on
// the first that is lost or out of order. It returns how many arrived.
func streamInOrder(in, out *harness.Wire, stop *atomic.Bool) (int, error) {
	const window = 256
	sent, received := 0, 0
	for ; received < sent || !stop.Load(); received++ {
		for ; sent-received < window && (!stop.Load() || sent == received); sent++ {
			if err := in.TrySend(serialFrame(0, sent)); err != nil {
				return received, err
			}
		}
		if got, err := out.TryReceive(harness.Patience); err != nil || !bytes.Equal(got, serialFrame(0, received)) {
			return received, fmt.Errorf("in place of frame %d came %x (%w)", received, got, err)
		}
	}
	return received, nil
}

func TestPortsAndPMDsChangeUnderTraffic(t *testing.T) {
	t.Parallel()
	const rounds, batch, firstPort = 25, 40, 10
	s := harness.Start(t, "pmd-cpu-mask=3")
	s.AddBridge("br0")
	in, out := s.AddTap("br0", "in", 1), s.AddTap("br0", "out", 2)
	buffersInUse := func() string {
		total, _, _ := strings.Cut(s.Appctl("netdev-dpdk/get-mempool-info"), "\n")
		return total
	}
	atRest := buffersInUse()

	// The passing ports get copies of the stream. One in each batch is also a source, as fast as a PMD polls.
	var add, remove, outputs []string
	for i := range batch {
		name, columns := fmt.Sprint("p", i), []string{"type=dpdk", fmt.Sprintf(`options:dpdk-devargs="net_null%d,no-rx=%d"`, i, min(i, 1))}
		if i > 1 && i%2 == 1 {
			columns = []string{"type=dpdkvhostuser"}
		}
		add = append(append(add, "--", "add-port", "br0", name, "--", "set", "Interface", name, fmt.Sprint("ofport_request=", firstPort+i)), columns...)
		remove, outputs = append(remove, "--", "del-port", name), append(outputs, fmt.Sprint(firstPort+i))
	}
	s.AddFlows("br0", "in_port=1,actions=2,"+strings.Join(outputs, ","), fmt.Sprintf("in_port=%d,actions=%d", firstPort, firstPort+1))

	var (
		stream  errgroup.Group
		stop    atomic.Bool
		arrived int
	)
	defer stop.Store(true)
	stream.Go(func() (err error) { arrived, err = streamInOrder(in, out, &stop); return err })
	for round := range rounds {
		s.Vsctl(add...)
		if failed := s.Vsctl("--bare", "--columns=error", "find", "Interface", "ofport=-1"); failed != "" {
			t.Fatalf("round %d: %s", round, failed)
		}
		s.Set("pmd-cpu-mask=" + []string{"1", "3", "2", "3"}[round%4])
		s.Vsctl(remove...)
	}
	stop.Store(true)
	if err := stream.Wait(); err != nil {
		t.Fatal(err)
	}
	t.Logf("%d frames arrived in order while %d ports came and went", arrived, rounds*batch)
	harness.Eventually(t, "the pools to say "+atRest, func() bool { return buffersInUse() == atRest })
}
