package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/logging"
	"github.com/dpdkswitchd/dpdkswitchd/perf/cable"
)

// splitDevices parts two devices, each of which may have arguments. An argument has a '=', and a name has none.
func splitDevices(text string) (devices []string) {
	for word := range strings.SplitSeq(text, ",") {
		if word = strings.TrimSpace(word); strings.Contains(word, "=") && len(devices) > 0 {
			devices[len(devices)-1] += "," + word
		} else {
			devices = append(devices, word)
		}
	}
	return devices
}

// runNICs serves bench --nic.
func (f *benchFlags) runNICs(ctx context.Context, out io.Writer) error {
	devices := splitDevices(f.nics)
	if len(devices) != 2 {
		return errors.New("--nic takes two ports that a cable joins, such as 0000:01:00.0,0000:01:00.1")
	}
	log, _ := logging.New(os.Stderr)
	report, err := cable.Run(ctx, cable.Options{Devices: [2]string(devices), EAL: f.eal, RunDir: defaultRunDir(), Window: f.Window, Version: version()}, log)
	if err != nil {
		return err
	}
	if err = f.publish(out, report, report.WriteText); report.Failures() > 0 {
		err = errors.Join(err, fmt.Errorf("%d checks failed; attach this report to a bug", report.Failures()))
	}
	return err
}
