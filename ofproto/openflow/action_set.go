package openflow

// slot is a place in an action set, in the order of execution.
type slot uint8

const (
	slotPopVLAN slot = iota
	slotPopMPLS
	slotDecap
	slotEncap
	slotPushMPLS
	slotPushVLAN
	slotDecTTL
	slotDecMPLSTTL
	slotFields // holds any number of actions
	slotSetQueue
	// Only the first of these that is filled runs.
	slotGroup
	slotOutput
	slotResubmit
	slotCTClear
	slotCT
	numSlots
)

// slotOf returns numSlots for an action that no action set can hold.
func slotOf(a Action) slot {
	switch a.(type) {
	case *PopVLAN:
		return slotPopVLAN
	case *PopMPLS:
		return slotPopMPLS
	case *Decap:
		return slotDecap
	case *Encap:
		return slotEncap
	case *PushMPLS:
		return slotPushMPLS
	case *PushVLAN:
		return slotPushVLAN
	case *DecTTL:
		return slotDecTTL
	case *DecMPLSTTL:
		return slotDecMPLSTTL
	case *SetField, *Move, *SetVLANVID, *SetVLANPCP:
		return slotFields
	case *SetQueue, *PopQueue:
		return slotSetQueue
	case *Group:
		return slotGroup
	case *Output, *Enqueue:
		return slotOutput
	case *Resubmit:
		return slotResubmit
	case *CTClear:
		return slotCTClear
	case *CT:
		return slotCT
	}
	return numSlots
}

// ActionSet returns the list that runs for actions written, in this order, to
// an action set or a bucket. It is empty if nothing sends the packet on.
func ActionSet(written []Action) []Action {
	var last [numSlots + 1]Action
	// From 1.1 on, enqueue is written as set_queue, output and pop_queue. That pop must spare its own output.
	popped := false
	for _, a := range written {
		_, pop := a.(*PopQueue)
		s := slotOf(a)
		if s == slotSetQueue {
			popped = pop
		} else if popped && s >= slotGroup && s < numSlots {
			last[slotSetQueue] = nil
		}
		if !pop {
			last[s] = a
		}
	}
	var list []Action
	for s, a := range last[:numSlots] {
		switch {
		case a == nil:
		case slot(s) >= slotGroup:
			return append(list, a)
		case slot(s) == slotFields:
			for _, a := range written {
				if slotOf(a) == slotFields {
					list = append(list, a)
				}
			}
		default:
			list = append(list, a)
		}
	}
	return nil
}
