// Package docs checks the manual: its links, the paths by which other files name its pages, and its YAML.
// It needs no broker.
package docs
