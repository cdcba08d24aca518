package pmd

import (
	"slices"
	"sync/atomic"

	"go.uber.org/zap"

	"github.com/dpdkswitchd/dpdkswitchd/pmd/shortcut"
)

// portShortcut is where a system port stands with short cuts. A port gets the
// programs only when it has use for them, as attaching them takes milliseconds.
type portShortcut struct {
	attachment *shortcut.Attachment
	refused    bool
	packets    *atomic.Uint64 // that came in on the port and took one; with attachment
}

// attachShortcuts serves the ports on which a worker has found bulk TCP. They go to the first, which keeps the short cuts.
func (m *manager) attachShortcuts() {
	defer m.lock()()
	for _, id := range m.kernel.shortcuts.wanted.take() {
		p, l := m.ports[id], m.links[id].Load()
		if !l.plain() || !m.movePort(p, m.kernel, false) || p.shortcut != (portShortcut{}) {
			continue
		}
		l = m.links[id].Load()
		attachment, err := m.attach(l)
		if p.shortcut = (portShortcut{attachment, err != nil, new(atomic.Uint64)}); err != nil && !m.shortcutRefused {
			m.shortcutRefused = true
			m.log.Info("TCP between system ports takes no short cut through the kernel", zap.String("port", p.config.Name), zap.Error(err))
		}
		next := *l
		next.shortcut = p.shortcut
		m.links[id].Store(&next)
	}
}

func (m *manager) attach(l *link) (*shortcut.Attachment, error) {
	s := &m.kernel.shortcuts
	if s.table == nil {
		table, err := shortcut.Load()
		if err != nil {
			return nil, err
		}
		m.kernel.do(func() { s.start(table) })
	}
	return s.table.Attach(l.shape.FD, l.shape.IfIndex)
}

// hasShortcuts reports whether a connection takes a short cut from or to a port, or just has.
func (m *manager) hasShortcuts(p *port) (has bool) {
	m.kernel.do(func() {
		has = slices.ContainsFunc(m.kernel.shortcuts.used, func(c *cut) bool { return c.in.id == p.id || c.out.id == p.id })
	})
	return has
}

// reviewShortcuts returns when no frame bypasses the present links and captures.
func (m *manager) reviewShortcuts() {
	if w := m.kernel; w.shortcuts.table != nil {
		w.do(func() { w.reviewShortcuts(false) })
	}
}

// replaceLink shows workers a port's new link, which may be nil, and returns the old one.
func (m *manager) replaceLink(p *port, l *link) *link {
	old := m.links[p.id].Swap(l)
	if old.plain() && !l.keeps(old) {
		m.reviewShortcuts()
	}
	if l == nil && p.shortcut.attachment != nil {
		p.shortcut.attachment.Close()
	}
	return old
}
