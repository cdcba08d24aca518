// Package conntrack tracks connections and translates their addresses.
package conntrack
