package table

import "github.com/dpdkswitchd/dpdkswitchd/ofproto/journal"

// PostponeRules makes Record only count the records of rules, so that LoadRules can
// read those of some sets ahead of the others. A journal of the first format is read at once.
func (p *Replay) PostponeRules() {
	if p.Skips() {
		p.postponed = map[*Set]int{}
	}
}

// Postponed counts the records of a set's rules that are yet to be loaded.
func (p *Replay) Postponed(s *Set) int { return p.postponed[s] }

// postpones reports whether a record is left for LoadRules.
func (p *Replay) postpones(kind journal.Kind) bool {
	if p.postponed == nil {
		return false
	}
	if ofOneSet(kind) {
		p.postponed[p.current]++
	}
	return ofOneSet(kind) || ofOneRule(kind)
}

func ofOneSet(kind journal.Kind) bool {
	return kind == journal.KindRule || kind == journal.KindActions || kind == journal.KindRemoveRule
}

// ofOneRule reports whether a record names a rule, but not its set.
func ofOneRule(kind journal.Kind) bool {
	return kind == journal.KindCountRule || kind == journal.KindResetRule
}

// LoadRules reads the journal again, for the rules of the sets that are wanted. It often calls pause.
func (p *Replay) LoadRules(wanted func(*Set) bool, pause func()) error {
	chosen, records := map[*Set]bool{}, 0
	for _, s := range p.Sets {
		if p.postponed[s] > 0 && wanted(s) {
			chosen[s], records = true, records+p.postponed[s]
			delete(p.postponed, s)
		}
	}
	if records == 0 {
		return nil
	}
	// An address may have served another set's rule in between, so each pass knows only its own.
	pass, sets, loading := NewReplay(p.Again()), p.inOrder, false
	p.passes = append(p.passes, pass.rules)
	for kind := range pass.Records() {
		switch {
		case kind == journal.KindSet:
			pass.current, pass.objects[pass.Uint()], sets = sets[0], sets[0], sets[1:]
			loading = chosen[pass.current]
		case kind == journal.KindUseSet:
			pass.Record(kind)
			loading = chosen[pass.current]
		case ofOneRule(kind), ofOneSet(kind) && loading:
			pass.Record(kind)
		}
		if records++; records%256 == 0 {
			pause()
		}
	}
	return pass.Err()
}

// ruleAt returns the rule that had an address at the end of the journal, or nil.
func (p *Replay) ruleAt(address uint64) *Rule {
	for _, rules := range p.passes {
		if r := rules[address]; r.Rule != nil {
			return r.Rule
		}
	}
	return p.rules[address].Rule
}
