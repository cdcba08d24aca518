package vswitch

import (
	"cmp"

	"github.com/dpdkswitchd/dpdkswitchd/vswitch/doctor"
)

// examineRefusals tells which of the changes that controllers want are being refused.
func examineRefusals(r *doctor.Report, b *bridge) {
	for _, refusal := range b.openflow.Refusals() {
		r.Add(doctor.Problem, ofctl(b, "dump-flows")+"  # shows what is in force; change what the controller asks for",
			"Bridge %q refuses changes from %s, %d so far, with %s. The latest: %.1000s",
			b.name, cmp.Or(refusal.Controller, "a client of its own socket, such as ovn-controller"), refusal.Count, refusal.Reason, refusal.Example)
	}
}
