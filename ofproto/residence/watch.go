package residence

import (
	"slices"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// Megaflows beat any classifier on traffic that they can hold. So tables become resident
// only on signs that they cannot, and leave when their traffic turns out to repeat.
const (
	// Up to so many megaflows, or half their limit, misses are a sign only under heavy traffic. Up to a stage's share, never.
	manyFlows = 48 << 10
	// Traffic needs too many megaflows if it heads for so many, or if it never stops missing.
	tooManyFlows = 250_000
	longFlood    = 5 * time.Second
	// Misses are a flood while sampleKeys of them come in this time.
	floodGap = time.Second
	// A flood that goes on after a promotion is judged again early, for so long.
	aftermath = 5 * time.Second

	// Masks are too many if lookups visit so many subtables for each packet, and in each second.
	manyVisits, visitsPerSecond = 4, 2_000_000
	// Where emc fails, fewer are too many, if fewer searches can replace them. A search costs about one visit.
	manyColdVisits = 1.5
	// That must last for so many of these, which a cache that is only warming up does not.
	probeWindows, probeWindow = 4, 250 * time.Millisecond

	stayWindow = 5 * time.Second
	// Traffic repeats if it has at most so many flows, and each was sampled so often.
	fewFlows, samplesPerFlow = 8 << 10, 8
	// A cold cache loses packets, unless they come as slowly as this. In bursts of this size, some are being lost already.
	gentleRate, fullBurst = 100_000, 24
	// A table with fewer packets than fewFlows in this time leaves too.
	idleStay = 5 * time.Minute
)

// watch is what the keeper has seen of the misses and the lookups.
type watch struct {
	// The keys of the latest misses that needed a new megaflow, while there are many of those.
	keys            []flow.Key
	first           time.Time // of those
	effort          datapath.Effort
	flows           int // at the first
	heeded          int // misses since there were enough keys
	floodBegan      time.Time
	promoted        time.Time
	skip, patience  int // misses to ignore after a judgement that found nothing, now and next time
	probed          datapath.Effort
	probedAt        time.Time
	windows, needed int
}

// stay is what the keeper has seen of a table's traffic.
type stay struct {
	since, busyAt time.Time
	packets       int // since busyAt
}

// Missed notes a packet that needed a new megaflow.
func (k *Keeper) Missed(key *flow.Key, now time.Time) {
	w := &k.watch
	flows, limit := k.cache.Occupancy()
	if flows < min(manyFlows, limit/2)/stageShare || k.forwarder == nil || k.Building() {
		return
	}
	if w.skip > 0 {
		w.skip--
		return
	}
	if len(w.keys) == 0 {
		if w.first, w.effort, w.flows = now, k.forwarder.Effort(), flows; w.floodBegan.IsZero() {
			w.floodBegan = now
		}
	}
	if len(w.keys) < sampleKeys {
		w.keys = append(slices.Grow(w.keys, sampleKeys-len(w.keys)), *key)
	}
}

// Heed acts on a flood of misses without waiting for a Tick. No translation's result may be in use.
func (k *Keeper) Heed(now time.Time) {
	// A judgement that must wait for more packets reads the workers' counters, which is too dear for each miss.
	const missesPerLook = 64
	w := &k.watch
	if len(w.keys) < sampleKeys || k.Building() {
		w.heeded = 0
	} else if w.heeded++; w.heeded%missesPerLook == 1 {
		k.judgeFlood(now)
		k.startBuildsIfSettled()
	}
}

func (k *Keeper) observe(now time.Time) {
	k.judgeFlood(now)
	k.judgeProbes(now)
	for _, t := range slices.Clone(k.tenants) {
		if t.bridge.Removed() || t.current != nil && t.cause != Pinned && t.overstays(now) {
			k.withdraw(t)
		}
	}
	for t, e := range k.excluded {
		if e.bridge.Removed() || e.lapsed(t) {
			delete(k.excluded, t)
		}
	}
}

func (k *Keeper) judgeFlood(now time.Time) {
	w := &k.watch
	if len(w.keys) < sampleKeys || k.Building() {
		if now.Sub(w.first) > floodGap {
			w.keys, w.floodBegan, w.patience = nil, time.Time{}, 0
		}
		return
	}
	flows, limit := k.cache.Occupancy()
	effort := k.forwarder.Effort()
	packets, misses := effort.Packets-w.effort.Packets, effort.Misses-w.effort.Misses
	// The share of packets that hit tells what share of the megaflows that they need there is.
	hit := 1 - float64(misses)/float64(max(packets, misses, 1))
	many := flows >= min(manyFlows, limit/2)
	if !many {
		flows = w.flows
	}
	// Flows that take turns all miss at first. So an early share must be of more packets than a cache has flows.
	sure, recent := many || packets >= tooManyFlows, now.Sub(w.promoted) < aftermath
	if !sure && !recent && now.Sub(w.first) < longFlood {
		return
	}
	if sure && float64(flows) >= hit*float64(min(tooManyFlows, limit/2)) || many && now.Sub(w.floodBegan) >= longFlood || recent {
		if k.promote(k.blame(w.keys, byValues(min(manyFlows, limit/2)/stageShare), now), Misses) {
			w.promoted, w.patience = now, 0
		} else {
			w.patience = min(max(2*w.patience, sampleKeys), tooManyFlows)
		}
		w.skip = w.patience
	}
	w.keys, w.first = w.keys[:0], now
}

func (k *Keeper) judgeProbes(now time.Time) {
	w := &k.watch
	elapsed := now.Sub(w.probedAt)
	if elapsed < probeWindow {
		return
	}
	effort := k.forwarder.Effort()
	packets, misses := float64(effort.Packets-w.probed.Packets), float64(effort.Misses-w.probed.Misses)
	visits, cold := float64(effort.SubtableVisits-w.probed.SubtableVisits), float64(effort.ColdVisits-w.probed.ColdVisits)
	w.probed, w.probedAt = effort, now
	many := visits >= manyVisits*packets
	if !many && cold < manyColdVisits*packets || max(visits, cold) < visitsPerSecond*elapsed.Seconds() || misses > packets/100 || k.Building() {
		w.windows, w.needed = 0, probeWindows
		return
	}
	if w.windows++; w.windows < w.needed {
		return
	}
	keys := make([]flow.Key, sampleKeys)
	guilty := k.blame(keys[:k.cache.Samples(keys, now)], byMasks, now)
	if w.windows = 0; (many || float64(len(guilty))*packets < cold) && k.promote(guilty, Masks) {
		w.promoted = now
	} else {
		w.needed = min(2*w.needed, 64*probeWindows)
	}
}

// overstays reports whether megaflows would serve a table's traffic as well or better.
func (t *tenant) overstays(now time.Time) bool {
	s := &t.stay
	if s.since.IsZero() {
		s.since, s.busyAt = now, now
	}
	elapsed := now.Sub(s.since)
	if elapsed < stayWindow {
		return false
	}
	traffic := t.current.TakeTraffic()
	if s.since, s.packets = now, s.packets+traffic.Packets; s.packets >= fewFlows {
		s.busyAt, s.packets = now, 0
	}
	repeats := traffic.Packets >= fewFlows && traffic.Flows <= fewFlows && traffic.Samples >= samplesPerFlow*traffic.Flows
	harmless := traffic.Burst >= fullBurst || float64(traffic.Packets) < gentleRate*elapsed.Seconds()
	return repeats && harmless || now.Sub(s.busyAt) >= idleStay
}
