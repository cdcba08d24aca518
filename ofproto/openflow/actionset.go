package openflow

// The places of an action set, in the order in which they run.
const (
	setPopVLAN = iota
	setPopMPLS
	setPushMPLS
	setPushVLAN
	setDecTTL
	setDecMPLSTTL
	setFields // all of them run
	setQueue
	// Only the first of the rest that is present runs.
	setGroup
	setOutput
	setResubmit
	setCTClear
	setCT
	setPlaces
)

// setPlace returns an action's place in an action set, or setPlaces if it has none.
func setPlace(action Action) int {
	switch action.(type) {
	case *PopVLAN:
		return setPopVLAN
	case *PopMPLS:
		return setPopMPLS
	case *PushMPLS:
		return setPushMPLS
	case *PushVLAN:
		return setPushVLAN
	case *DecTTL:
		return setDecTTL
	case *DecMPLSTTL:
		return setDecMPLSTTL
	case *SetField, *Move, *SetVLANVID, *SetVLANPCP:
		return setFields
	case *SetQueue:
		return setQueue
	case *Group:
		return setGroup
	case *Output:
		return setOutput
	case *Resubmit:
		return setResubmit
	case *CTClear:
		return setCTClear
	case *CT:
		return setCT
	}
	return setPlaces
}

// ActionSet returns what runs, and in which order, after actions were written
// to an action set. A set that sends the packet nowhere does nothing.
func ActionSet(written []Action) (ordered []Action) {
	var places [setPlaces + 1][]Action
	for i, action := range written {
		if place := setPlace(action); place == setFields {
			places[place] = append(places[place], action)
		} else {
			places[place] = written[i : i+1]
		}
	}
	for place, actions := range places[:setPlaces] {
		ordered = append(ordered, actions...)
		if place >= setGroup && actions != nil {
			return ordered
		}
	}
	return nil
}
