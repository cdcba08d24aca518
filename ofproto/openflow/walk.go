package openflow

import (
	"encoding/json"
	"fmt"
	"iter"
)

// Walk yields each action, followed by those nested in it.
func Walk(actions []Action) iter.Seq[Action] {
	return func(yield func(Action) bool) { walk(actions, yield) }
}

func walk(actions []Action, yield func(Action) bool) bool {
	for _, action := range actions {
		var nested []Action
		switch a := action.(type) {
		case *Clone:
			nested = a.Actions
		case *CT:
			nested = a.Actions
		case *WriteActions:
			nested = a.Actions
		}
		if !yield(action) || !walk(nested, yield) {
			return false
		}
	}
	return true
}

// OutputsTo reports whether an action names the port as its output.
func OutputsTo(actions []Action, port Port) bool {
	for action := range Walk(actions) {
		switch a := action.(type) {
		case *Output:
			if a.Port == port {
				return true
			}
		case *Controller:
			if port == PortController {
				return true
			}
		}
	}
	return false
}

// UsesGroup reports whether an action runs the group.
func UsesGroup(actions []Action, id uint32) bool {
	for action := range Walk(actions) {
		if a, ok := action.(*Group); ok && a.ID == id {
			return true
		}
	}
	return false
}

// AppendActionsKey appends bytes that only equal lists share.
func AppendActionsKey(dst []byte, actions []Action) []byte {
	for action := range Walk(actions) {
		text, _ := json.Marshal(action)
		dst = fmt.Appendf(dst, "%T%s", action, text)
	}
	return dst
}
