package pmd

import "time"

// A PMD that has found nothing for spinTime sleeps between polls, a little
// longer each time, up to its limit. One packet puts it back at full rate.
const (
	spinTime  = int64(250 * time.Microsecond)
	sleepStep = 10 * time.Microsecond
	// A watchful PMD does not sleep between packets that keep coming within steadyGap of each other.
	steadyGap = int64(10 * time.Millisecond)
	// It stops that for sharedFor when it has lost its core for longer than stolen. On a shared core, one that sleeps gets it back sooner.
	stolen, sharedFor = int64(time.Millisecond), int64(100 * time.Millisecond)
)

// idler decides when a PMD sleeps. Times are the workers'.
type idler struct {
	limit    time.Duration // zero never sleeps
	watchful bool

	lastWork, lastPacket, awakeUntil, sharedUntil int64
	packets                                       uint64
	steady                                        bool
	sleep                                         time.Duration
}

// worked follows a round that found work. Packets counts all that the PMD has received.
func (i *idler) worked(now int64, packets uint64) {
	if i.lastWork, i.sleep = now, 0; packets == i.packets {
		return
	}
	if gap := now - i.lastPacket; gap > spinTime {
		i.steady = i.watchful && gap < steadyGap
	}
	if i.lastPacket, i.packets = now, packets; i.steady {
		i.awakeUntil = now + steadyGap
	}
}

// rest follows a round that found none and took so long. It returns how long to sleep.
func (i *idler) rest(now, took int64) time.Duration {
	if took > stolen {
		i.sharedUntil = now + sharedFor
	}
	if now-i.lastWork <= spinTime || now < i.awakeUntil && now > i.sharedUntil {
		return 0
	}
	i.sleep = min(i.sleep+sleepStep, i.limit)
	return i.sleep
}
