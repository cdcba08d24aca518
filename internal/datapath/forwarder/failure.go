package forwarder

import "fmt"

func (f *flows) Failure() error {
	if f.session.hasEnded() && f.reached != f.writer.Position() {
		return fmt.Errorf("%w before it had carried out the change; it is being replaced, and the log says why", errDied)
	}
	return nil
}
