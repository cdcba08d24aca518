package unixctl

import (
	"errors"
	"os"
	"os/exec"
	"strings"
	"testing"
)

func TestStockClient(t *testing.T) {
	if _, err := exec.LookPath("ovs-appctl"); err != nil {
		t.Skip("Open vSwitch is not installed")
	}
	dir, registry := t.TempDir(), NewRegistry()
	endpoint, err := Claim(dir, "daemon", registry)
	if err != nil {
		t.Fatal(err)
	}
	defer endpoint.Close()
	closed := make(chan struct{})
	registry.Register(
		Command{Name: "join", Usage: "A [B]", MinArgs: 1, MaxArgs: 2, Run: func(args []string) (string, error) { return strings.Join(args, "+"), nil }},
		Command{Name: "fail", Run: func([]string) (string, error) { return "", errors.New("no luck") }},
		Command{Name: "exit", Run: func([]string) (string, error) {
			go func() {
				endpoint.Close()
				close(closed)
			}()
			return "bye", nil
		}},
	)
	endpoint.Serve()
	for _, test := range []struct {
		args, want string
		status     int
	}{
		{"join é \"", "é+\"", 0},
		{"join", "an argument is missing; write: join A [B]", 2},
		{"join a b c", "too many arguments; write: join A [B]", 2},
		{"fail", "no luck\n", 2},
		{"nothing", `there is no command "nothing"`, 2},
		{"list-commands", "  join                    A [B]\n", 0},
		{"exit", "bye", 0},
	} {
		cmd := exec.Command("ovs-appctl", append([]string{"-t", "daemon"}, strings.Fields(test.args)...)...)
		cmd.Env = append(os.Environ(), "OVS_RUNDIR="+dir)
		if output, _ := cmd.CombinedOutput(); !strings.Contains(string(output), test.want) || cmd.ProcessState.ExitCode() != test.status {
			t.Fatalf("%s: %v: %s", test.args, cmd.ProcessState, output)
		}
	}
	<-closed
	if left, _ := os.ReadDir(dir); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}
