// Package ci holds the end-to-end tests. Each drives the built daemon with the
// stock Open vSwitch clients, in network namespaces of its own (see harness).
package ci
