package device

import (
	"path/filepath"
	"slices"
	"strings"
)

// withSocketFile gives a net_memif a socket that file permissions guard, in the run directory
// unless it has a path. The driver's default is an abstract socket, which any user can reach or take.
func (a devargs) withSocketFile(runDir string) (_ devargs, path string) {
	if !a.names("memif") || slices.ContainsFunc(a.values("socket-abstract"), func(value string) bool { return strings.Contains(value, "yes") }) {
		return a, ""
	}
	if path = append(a.values("socket"), "memif.sock")[0]; !filepath.IsAbs(path) {
		path = filepath.Join(runDir, path)
	}
	return a.without("socket", "socket-abstract") + devargs(",socket-abstract=no,socket="+path), path
}

// guardMemifs does the same for those that EAL makes, and returns the sockets on which they will listen.
func (p *ealPlan) guardMemifs(runDir string) (sockets []string) {
	for i, arg := range p.args {
		device, joined := strings.CutPrefix(arg, "--vdev=")
		if !joined && (i == 0 || p.args[i-1] != "--vdev") {
			continue
		}
		guarded, socket := devargs(device).withSocketFile(runDir)
		if p.args[i] = strings.TrimSuffix(arg, device) + string(guarded); guarded.listens() && socket != "" {
			sockets = append(sockets, socket)
		}
	}
	return sockets
}

func (a devargs) listens() bool { return slices.Contains(a.values("role"), "server") }

func (a devargs) without(keys ...string) devargs {
	return devargs(strings.Join(slices.DeleteFunc(strings.Split(string(a), ","), func(pair string) bool {
		key, _, _ := strings.Cut(pair, "=")
		return slices.Contains(keys, key)
	}), ","))
}
