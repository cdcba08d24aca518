package unixctl

import (
	"context"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// Relay carries a command to a Registry by some other way than its control socket, and returns what Encode made of it.
type Relay func(ctx context.Context, asJSON bool, command string, args []string) ([]byte, error)

// Encode runs a command, and returns its JSON form, or else its text as a JSON string.
func (r *Registry) Encode(asJSON bool, name string, args ...string) ([]byte, error) {
	var result any
	var err error
	if asJSON {
		result, err = r.report(name, args, true)
	} else {
		result, err = r.Run(name, args...)
	}
	if err != nil {
		return nil, err
	}
	return json.Marshal(result, jsontext.AllowInvalidUTF8(true), json.Deterministic(true))
}

func (relay Relay) decode(ctx context.Context, result any, asJSON bool, command string, args []string) error {
	encoded, err := relay(ctx, asJSON, command, args)
	if err != nil {
		return err
	}
	return json.Unmarshal(encoded, result)
}
