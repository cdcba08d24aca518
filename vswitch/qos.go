package vswitch

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/xlate"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
)

const (
	queueTable = "Queue"

	policerQoS = "egress-policer"
	shaperQoS  = string(datapath.Shaping)
	markerQoS  = string(datapath.Marking)
	noQoS      = "linux-noop"
)

// QoSTypes lists the values that QoS.type may have.
var QoSTypes = []string{policerQoS, shaperQoS, noQoS, markerQoS}

var (
	queueConfig = keyedColumn{queueTable, "other_config"}
	amount      = between(0, math.MaxInt64)

	keyPortMaxRate   = declare(qosConfig, "max-rate", amount)
	keyQueueMinRate  = declare(queueConfig, "min-rate", amount)
	keyQueueMaxRate  = declare(queueConfig, "max-rate", amount)
	keyQueueBurst    = declare(queueConfig, "burst", amount)
	keyQueuePriority = declare(queueConfig, "priority", between(0, math.MaxUint32))

	portMarker, queueMarker = declareMarker(qosConfig), declareMarker(queueConfig)
)

// markerKeys are the rates and bursts of a two-rate marker, in bytes.
type markerKeys struct{ cir, cbs, eir, ebs setting[int] }

func declareMarker(column keyedColumn) markerKeys {
	return markerKeys{declare(column, "cir", amount), declare(column, "cbs", amount), declare(column, "eir", amount), declare(column, "ebs", amount)}
}

func (k markerKeys) of(r row) datapath.Rates {
	cir, eir := uint64(k.cir.of(r)), uint64(k.eir.of(r))
	return datapath.Rates{Assured: cir, Burst: burstFor(cir, k.cbs.of(r)), Excess: eir, ExcessBurst: burstFor(eir, k.ebs.of(r))}
}

// burstFor gives a rate with no burst a tenth of a second's, and room for the largest frame.
func burstFor(rate uint64, burst int) uint64 {
	if rate == 0 {
		return 0
	}
	return cmp.Or(uint64(burst), max(rate/10, maxMTU))
}

func egressPolicer(qos row) datapath.Policer {
	if qos.Text("type") != policerQoS {
		return datapath.Policer{}
	}
	rates := portMarker.of(qos)
	return datapath.Policer{BytesPerSecond: rates.Assured, BurstBytes: rates.Burst}
}

// queueRows returns the queues of a QoS row that has any. Queue zero is always among them, perhaps with no row.
func (s *snapshot) queueRows(qos row) map[datapath.QueueID]row {
	if kind := qos.Text("type"); kind != shaperQoS && kind != markerQoS {
		return nil
	}
	rows := map[datapath.QueueID]row{0: nil}
	for id, queue := range ovsdb.Pairs[int64, ovsdb.UUID](qos.Get("queues")) {
		if id <= datapath.MaxQueueID {
			rows[datapath.QueueID(id)] = s.rows[queue]
		}
	}
	return rows
}

// queueing returns what the forwarder and the pipeline each must know of a QoS row.
func (s *snapshot) queueing(qos row) (config datapath.Queueing, queues []xlate.Queue) {
	rows := s.queueRows(qos)
	if rows == nil {
		return config, nil
	}
	// A rate that is set must not round down to none.
	bytes := func(bits int) uint64 { return (uint64(bits) + 7) / 8 }
	if config.Discipline = datapath.Discipline(qos.Text("type")); config.Discipline == datapath.Shaping {
		config.Port.Limit = bytes(keyPortMaxRate.of(qos))
	} else {
		config.Port = portMarker.of(qos)
	}
	for _, id := range slices.Sorted(maps.Keys(rows)) {
		r, q := rows[id], datapath.QueueConfig{ID: id, Rates: config.Port}
		if config.Discipline == datapath.Shaping {
			q.Rates = datapath.Rates{Assured: bytes(keyQueueMinRate.of(r)), Limit: bytes(keyQueueMaxRate.of(r)), Burst: bytes(keyQueueBurst.of(r))}
			q.Priority = uint32(keyQueuePriority.of(r))
		} else if r != nil {
			q.Rates = queueMarker.of(r)
		}
		dscp, marks := r.Int("dscp")
		config.Queues, queues = append(config.Queues, q), append(queues, xlate.Queue{ID: id, Marks: marks, DSCP: uint8(dscp)})
	}
	return config, queues
}

// auditQoS reports what a QoS row asks for in vain.
func auditQoS(c ovsdb.Change, report func(fix, format string, args ...any)) {
	kind := c.New.Text("type")
	if c.Touches("type") && kind != "" && !slices.Contains(QoSTypes, kind) {
		report(vsctl("set", c.New, "type="+shaperQoS), "type %q is refused: use one of %s", kind, strings.Join(QoSTypes, ", "))
	}
	if kind == policerQoS && c.Touches("type", "queues") && isSet(c.New, "queues") {
		report(fixColumn(c.New, "queues"), "queues is refused: %s has none; use %s or %s", kind, shaperQoS, markerQoS)
	}
	for id := range ovsdb.Pairs[int64, ovsdb.UUID](c.New.Get("queues")) {
		if id > datapath.MaxQueueID && c.Touches("queues") {
			report(vsctl("remove", c.New, "queues", fmt.Sprint(id)), "queue %d is refused, and its frames take queue 0: use 0 to %d", id, datapath.MaxQueueID)
		}
	}
}

// Queues has none to report while the forwarder is being replaced.
func (d *device) Queues() []datapath.QueueCounters {
	counters, _ := d.forwarder.QueueCounters(d.id)
	return counters[d.id]
}

// QueueState describes an egress queue at one moment.
type QueueState struct {
	datapath.QueueConfig
	Sent    datapath.Counters
	Dropped uint64
}

// queueCounters asks the forwarder once for all devices.
func (s *Switch) queueCounters() map[datapath.PortID][]datapath.QueueCounters {
	var ids []datapath.PortID
	for id, i := range s.devices {
		if len(i.applied.Queueing.Queues) > 0 {
			ids = append(ids, id)
		}
	}
	counters, _ := s.Forwarder.QueueCounters(ids...) // none while it is being replaced
	return counters
}

func (i *iface) queueStates(counted []datapath.QueueCounters) []QueueState {
	counters := map[datapath.QueueID]datapath.QueueCounters{}
	for _, c := range counted {
		counters[c.ID] = c
	}
	var states []QueueState
	for _, q := range i.applied.Queueing.Queues {
		states = append(states, QueueState{q, counters[q.ID].Sent, counters[q.ID].Dropped})
	}
	return states
}
