package vswitch

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/stream"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
)

// networkControlDSCP is CS6, the default mark of a controller's packets.
const networkControlDSCP = 48

var controllerTypes = map[string]ofproto.ControllerType{"primary": ofproto.Primary, "service": ofproto.Service}

func (s *Switch) controllerConfigs(b *bridge) (configs []ofproto.ControllerConfig, refused error) {
	for _, r := range s.snapshot.followAll(b.row, "controller") {
		target := r.Text("target")
		if err := checkSocketPath(target, s.RunDir, b.name); err != nil {
			refused = errors.Join(refused, fmt.Errorf("%s: %w", label(r), err))
			continue
		}
		config := ofproto.ControllerConfig{
			Target:              target,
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
	return slices.CompactFunc(configs, func(a, b ofproto.ControllerConfig) bool { return a.Target == b.Target }), refused
}

func milliseconds(r row, column string) time.Duration {
	return time.Duration(min(max(integer(r, column), -1), math.MaxInt32)) * time.Millisecond
}

// checkSocketPath keeps a remote manager from reaching the host's other
// sockets, or replacing them, through the Controller table.
func checkSocketPath(name, runDir, bridge string) error {
	target, err := stream.Parse(name, stream.OpenFlowPort, runDir)
	if err != nil || target.Transport != stream.Unix {
		return nil // ofproto reports a target that does not parse
	}
	inside, err := filepath.Rel(runDir, target.Address)
	switch {
	case err != nil || !filepath.IsLocal(inside):
		return fmt.Errorf("a controller's socket must be inside %s", runDir)
	case target.Passive && !strings.HasPrefix(inside, bridge+"."):
		return fmt.Errorf("the name of a socket to listen on must begin with %s", filepath.Join(runDir, bridge+"."))
	}
	return nil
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
