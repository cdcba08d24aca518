package cable

import (
	"context"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/hugepages"
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
)

func (t *tester) measureRates(ctx context.Context) {
	const crc = 4
	for _, offloads := range []datapath.OffloadMode{datapath.OffloadOff, datapath.OffloadOn} {
		if err := t.configure(ctx, func(config *datapath.PortConfig) {
			config.TxOffload, config.RxDescriptors = offloads, hugepages.NICDescriptors
		}); err != nil {
			t.report.add("rates", "", err)
			return
		}
		for _, size := range []int{64, 512, 1518} {
			for from, direction := range directions {
				rate := Rate{Direction: direction, Size: size, Offloads: offloads == datapath.OffloadOn}
				rate.Sent, rate.Received = t.flood(from, t.frame(from, traffic{length: size - crc}))
				t.report.Rates = append(t.report.Rates, rate)
			}
		}
	}
}

// flood sends and receives in turn for one window, and returns the frames a second.
func (t *tester) flood(from int, frame []byte) (sent, received float64) {
	const settling = 100 * time.Millisecond
	tx, rx, burst := t.ends[from], t.ends[1-from], t.burst[:]
	drain := func() (count int) {
		count = rx.Receive(t.thread, 0, burst)
		t.thread.Free(burst[:count])
		received += float64(count)
		return count
	}
	began := time.Now()
	for ; time.Since(began) < t.Window; drain() {
		if !t.thread.AllocBurst(burst) {
			continue
		}
		for _, b := range burst {
			b.SetLen(len(frame))
			copy(b.Bytes(), frame)
		}
		taken := tx.Send(t.thread, 0, burst)
		t.thread.Free(burst[taken:])
		sent += float64(taken)
	}
	elapsed := time.Since(began).Seconds()
	for last := time.Now(); time.Since(last) < settling && received < sent; {
		if drain() > 0 {
			last = time.Now()
		}
	}
	return sent / elapsed, received / elapsed
}
