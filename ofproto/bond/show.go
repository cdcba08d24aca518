package bond

import (
	"cmp"
	"fmt"
	"io"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/logging"
)

// Show describes the bond as "ovs-appctl bond/show" does. ActiveMAC is the address of its active member.
func (b *Bond) Show(w io.Writer, name, activeMAC string, now time.Time) {
	c := &b.config
	fmt.Fprintf(w, "---- %s ----\nbond_mode: %v\nbond-hash-basis: %d\n", logging.Printable(name), c.Mode, c.Basis)
	if c.Mode == BalanceSLB {
		fmt.Fprintf(w, "all members active: %t\n", c.AllActive)
	}
	fmt.Fprintf(w, "updelay: %d ms\ndowndelay: %d ms\n", c.UpDelay.Milliseconds(), c.DownDelay.Milliseconds())
	if b.rebalances() {
		fmt.Fprintf(w, "next rebalance: %d ms\n", b.rebalanceAt.Sub(now).Milliseconds())
	}
	active := "none"
	if b.active != nil {
		active = logging.Printable(b.active.Name)
	}
	fmt.Fprintf(w, "lacp_status: %v\nlacp_fallback_ab: %t\nactive-backup primary: %s\nactive member mac: %s(%s)\n",
		b.lacp, c.Fallback, cmp.Or(logging.Printable(c.Primary), "<none>"), activeMAC, active)
	for _, m := range b.members {
		b.showMember(w, m, now)
	}
	fmt.Fprintln(w)
}

func (b *Bond) showMember(w io.Writer, m *Member, now time.Time) {
	state, delay := "disabled", "updelay"
	if m.Enabled {
		state, delay = "enabled", "downdelay"
	}
	fmt.Fprintf(w, "\nmember %s: %s\n", logging.Printable(m.Name), state)
	if m == b.active {
		fmt.Fprintln(w, "  active member")
	}
	if m.Waits() {
		fmt.Fprintf(w, "  %s expires in %d ms\n", delay, m.changeAt.Sub(now).Milliseconds())
	}
	fmt.Fprintf(w, "  may_enable: %t\n", m.Usable)
	for hash, bucket := range b.buckets {
		if bucket.Member == m && m.Enabled && bucket.load > 0 {
			fmt.Fprintf(w, "  hash %d: %d kB load\n", hash, bucket.load/1024)
		}
	}
}
