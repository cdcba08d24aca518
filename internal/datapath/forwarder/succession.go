package forwarder

import (
	"fmt"
	"iter"
	"maps"
	"os"
	"slices"

	"go.uber.org/zap"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath/handover"
)

// succession is a handover as control sees it. Its methods need the Forwarder's mutex.
type succession struct {
	f           *Forwarder
	predecessor *handover.Predecessor
	// Control can do no more with old than follow its process, unless they speak the same protocol.
	old, next *session
	megaflows *handover.Megaflows
	completed bool
}

// newSuccession starts a forwarder that stands by.
func (f *Forwarder) newSuccession(old *session, predecessor *handover.Predecessor) (*succession, error) {
	next, err := spawn(f.options, true)
	return &succession{f: f, predecessor: predecessor, old: old, next: next}, err
}

func (s *succession) Megaflows() iter.Seq[datapath.Bequest] {
	if s.megaflows == nil {
		s.megaflows = new(handover.Megaflows)
		_ = s.predecessor.Ask(handover.Request{Do: handover.ListMegaflows}, s.megaflows) // then so does Complete fail
	}
	return s.megaflows.All()
}

func (s *succession) Complete() (datapath.Legacy, error) {
	err := s.next.call("TakeOver", false, nil)
	if err != nil {
		s.dismiss()
	}
	// Only the old forwarder knows how far one that has died had come.
	var settlement handover.Settlement
	meters := slices.Collect(maps.Keys(s.f.flows.meters))
	unsettled := s.predecessor.Ask(handover.Request{Do: handover.Settle, Meters: meters}, &settlement)
	if err != nil && !settlement.Relieved {
		s.f.current.Store(s.old)
		return datapath.Legacy{}, err
	}
	if s.completed = true; unsettled != nil {
		s.f.options.Log.Warn("the old forwarder's last counts are lost", zap.Error(unsettled))
	} else {
		s.next.takeCounters(&settlement, meters)
	}
	s.predecessor.Close()
	s.old.close()
	return settlement.Legacy(), nil
}

// dismiss kills the new forwarder, if there is one.
func (s *succession) dismiss() {
	if s.next == nil {
		return
	}
	_ = s.next.process.Kill() // it may be gone already
	<-s.next.process.Ended
	s.next.close()
	removeStandbySockets(s.f.options.RunDir, s.next.process.Pid)
}

// finish waits for the old forwarder to end, and starts DPDK if that had to wait for it.
func (s *succession) finish() {
	s.old.awaitExit()
	if s.next.dpdk.Postponed {
		_ = s.f.startDPDK(s.next) // Configure and OpenPort report a failure
	}
	s.f.reportAll()
}

// OnSuccession names what moves the slow path to a new forwarder when the EAL settings change. It
// must call begin, and then Complete. It is called with the mutex, and not before Proceed.
func (f *Forwarder) OnSuccession(move func(begin func() datapath.Succession) error) { f.move = move }

func moveNothing(begin func() datapath.Succession) error {
	_, err := begin().Complete()
	return err
}

// refusal is EAL settings with which no forwarder came up. They are not tried again.
type refusal struct {
	settings datapath.EALSettings
	err      error
}

// followEAL hands over to a new forwarder if this one has started EAL with other settings.
func (f *Forwarder) followEAL() error {
	old := f.current.Load()
	if !old.dpdk.Tried || old.dpdk.With == f.settings.EAL || f.adopted && !f.proceeded {
		f.refused = refusal{}
		return nil
	}
	if f.refused.err != nil && f.refused.settings == f.settings.EAL {
		return f.refused.err
	}
	f.options.Log.Info("replacing the forwarder, as its EAL settings changed")
	err := f.handOver(old)
	if err != nil && old.hasEnded() { // so there is nothing left to spare
		return f.replace()
	}
	if err != nil {
		err = fmt.Errorf("the forwarder goes on with its earlier DPDK settings, as none came up with the new ones: %w", err)
	}
	f.refused = refusal{f.settings.EAL, err}
	return err
}

func (f *Forwarder) handOver(old *session) error {
	predecessor, err := handover.Dial(f.options.RunDir)
	if err != nil {
		return err
	}
	s, err := f.newSuccession(old, predecessor)
	if err == nil {
		err = f.furnish(s.next, func(p *port, _ datapath.PortStatus, err error) error {
			if err != nil && predecessor.Has(p.id, p.config) {
				return fmt.Errorf("port %q: %w", p.config.Name, err)
			}
			return nil
		})
	}
	if err == nil {
		err = f.move(func() datapath.Succession {
			s.Megaflows()
			s.next.carryOver(old, f.ports)
			f.current.Store(s.next)
			return s
		})
	}
	if s.completed {
		s.finish()
		return nil
	}
	s.dismiss()
	predecessor.Close()
	return err
}

// upgrade is a succession that a new control process begins, because the forwarder runs another binary.
type upgrade struct{ *succession }

func (f *Forwarder) beginUpgrade(old *session, predecessor *handover.Predecessor) *session {
	f.options.Log.Info("the forwarder runs another binary; starting its successor", zap.Int("pid", old.process.Pid))
	s, err := f.newSuccession(old, predecessor)
	if f.upgrade = (&upgrade{s}); err != nil {
		f.upgrade.retreat(err)
	}
	for id, config := range predecessor.Ports {
		f.remember(&port{id: id, config: config})
		s.next.zeroPort(id)
	}
	return s.next
}

// Complete does not return if it fails.
func (u *upgrade) Complete() (datapath.Legacy, error) {
	defer u.f.lock()()
	legacy, err := u.succession.Complete()
	if err != nil {
		u.retreat(err)
	}
	u.f.flows.upgrade = nil // which would keep the old forwarder's memory
	return legacy, nil
}

// retreat leaves control to the old forwarder's binary, as this one may be unable to speak to it.
func (u *upgrade) retreat(cause error) {
	u.dismiss()
	u.f.options.Retreat(os.NewFile(uintptr(u.predecessor.Program), "the old program"), cause)
}

// Lacks says why a port could not be opened. An upgrade that would lose the port goes no further.
func (f *Forwarder) Lacks(name string, cause error) {
	defer f.lock()()
	if u := f.upgrade; u != nil {
		for _, config := range u.predecessor.Ports {
			if config.Name == name {
				u.retreat(fmt.Errorf("port %q: %w", name, cause))
			}
		}
	}
}

func (f *flows) Succession() datapath.Succession {
	if f.upgrade == nil {
		return nil
	}
	return f.upgrade
}

// Proceed is called once the stored configuration is in force, and the slow path has taken up
// what it found. It finishes an upgrade, or follows EAL settings that changed while control was away.
func (f *Forwarder) Proceed() error {
	defer f.lock()()
	if u := f.upgrade; u != nil {
		f.upgrade = nil
		u.finish()
		go f.supervise()
	}
	f.proceeded = true
	f.anchorPorts(f.byID[:]...)
	return f.followEAL()
}

// abandonUpgrade ends a successor that has yet to take over, and leaves the handle with the old forwarder.
func (f *Forwarder) abandonUpgrade() {
	if u := f.upgrade; u != nil && !u.completed {
		u.dismiss()
		u.predecessor.Close()
		f.current.Store(u.old)
	}
}
