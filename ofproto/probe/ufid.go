package probe

import (
	"encoding/binary"

	"github.com/google/uuid"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// UFID names a megaflow by what it matches, so the name outlasts a change of its actions.
func UFID(key, mask *flow.Key) uuid.UUID {
	identity := binary.BigEndian.AppendUint32(make([]byte, 0, 256), key.InPort.Get())
	identity = binary.BigEndian.AppendUint32(identity, key.RecircID.Get())
	for w, bits := range mask.Words() {
		if bits != 0 {
			identity = binary.BigEndian.AppendUint64(append(identity, byte(w)), bits)
			identity = binary.BigEndian.AppendUint64(identity, key.Words()[w]&bits)
		}
	}
	return uuid.NewSHA1(uuid.Nil, identity)
}
