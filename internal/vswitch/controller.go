package vswitch

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
)

// networkControlDSCP is CS6, the default mark of a controller's packets.
const networkControlDSCP = 48

var controllerTypes = map[string]ofproto.ControllerType{"primary": ofproto.Primary, "service": ofproto.Service}

func (s *Switch) controllerConfigs(b *bridge) (configs []ofproto.ControllerConfig) {
	for _, r := range s.snapshot.followAll(b.row, "controller") {
		config := ofproto.ControllerConfig{
			Target:              r.Text("target"),
			Type:                controllerTypes[r.Text("type")],
			TLS:                 s.TLS,
			MaxBackoff:          milliseconds(r, "max_backoff"),
			InactivityProbe:     milliseconds(r, "inactivity_probe"),
			NoAsync:             isSet(r, "enable_async_messages") && !r.Bool("enable_async_messages"),
			RateLimit:           integer(r, "controller_rate_limit"),
			BurstLimit:          integer(r, "controller_burst_limit"),
			QueueSize:           cmp.Or(integer(r, "controller_queue_size"), keyQueueSize.of(b.row)),
			BarrierTransactions: keyBarrierTransactions.of(r),
			DSCP:                uint8(keyControllerDSCP.or(r, networkControlDSCP)),
		}
		if isSet(r, "inactivity_probe") && config.InactivityProbe == 0 {
			config.InactivityProbe = -1
		}
		configs = append(configs, config)
	}
	slices.SortStableFunc(configs, func(a, b ofproto.ControllerConfig) int { return strings.Compare(a.Target, b.Target) })
	return slices.CompactFunc(configs, func(a, b ofproto.ControllerConfig) bool { return a.Target == b.Target })
}

func milliseconds(r row, column string) time.Duration {
	return time.Duration(min(max(integer(r, column), -1), math.MaxInt32)) * time.Millisecond
}

// controllerState is the part of a controller's status that is news. The rest
// counts seconds and packets, and waits for the next refresh.
type controllerState struct {
	connected              bool
	role, state, lastError string
}

func (s *Switch) reportControllers(b *bridge, refresh bool) {
	rows := s.snapshot.followAll(b.row, "controller")
	if len(rows) == 0 || b.openflow == nil {
		return
	}
	statuses, states := b.openflow.ControllerStatus(), map[ovsdb.UUID]controllerState{}
	for _, r := range rows {
		status := statuses[r.Text("target")]
		state := controllerState{status.Connected, status.Role, status.Status["state"], status.Status["last_error"]}
		if states[r.UUID()] = state; refresh || state != b.controllers[r.UUID()] {
			s.report(r, ovsdb.Values{
				"is_connected": ovsdb.Of(status.Connected), "role": optional(status.Role), "status": ovsdb.MapOf(status.Status),
			})
		}
	}
	b.controllers = states
}
