package pmd

// usage is the work that a queue, or a kernel port, gives its worker.
type usage struct {
	// The worker writes these; others may read them a little late.
	busyNanos, packets uint64

	// The manager's.
	load         float64
	measuredBusy uint64
}

// count is the worker's. Like the counters in shared memory, these are whole words
// with one writer, so that a burst pays for no atomic instruction.
//
//go:norace
func (u *usage) count(busyNanos, packets uint64) {
	u.busyNanos += busyNanos
	u.packets += packets
}

// measure returns the share of a core that was used lately. It was last called that many nanoseconds ago.
func (u *usage) measure(elapsed float64) float64 {
	busy := u.busyNanos
	u.load, u.measuredBusy = (u.load+float64(busy-u.measuredBusy)/elapsed)/2, busy
	return u.load
}

// untimed is the queues that a PMD has served since it last read the clock. A reading
// costs as much as a packet, so short bursts share one, and its time by their weights.
type untimed struct {
	visits        [timedWeight / visitWeight]visit
	count, weight int
}

type visit struct {
	*usage
	packets int
}

// A visit to a queue weighs as much as so many packets, and so many call for a reading.
const visitWeight, timedWeight = 4, 64

// add reports whether it is time for a reading.
func (u *untimed) add(of *usage, packets int) (due bool) {
	u.visits[u.count] = visit{of, packets}
	u.count, u.weight = u.count+1, u.weight+packets+visitWeight
	return u.weight >= timedWeight
}

func (u *untimed) share(nanos uint64) {
	each := float64(nanos) / float64(u.weight)
	for _, v := range u.visits[:u.count] {
		v.count(uint64(each*float64(v.packets+visitWeight)), uint64(v.packets))
	}
	u.count, u.weight = 0, 0
}
