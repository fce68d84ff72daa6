// Package profile turns samples into pprof profiles and folded stacks.
//
// [Read] converts a perf.data file. A [Builder] takes records as they come from
// a sampler, and gives up a [Profile] whenever it is asked, so that a continuous
// profiler can go on for ever in bounded memory.
//
// Both follow fork, exec and remapping, join deferred callchains, name inlined
// frames and lines through package symbol, and count what was lost.
//
// # What a profile holds
//
// Each event has two sample types: how many samples it gave, and the sum of
// their periods. With one event they are "samples" and the event's name, or
// "cpu" for a clock. With several they are "NAME-samples" and "NAME".
//
// Samples carry the labels "process", "thread" and "cgroup" where those names
// are known, and the numeric labels "pid", "tid" and "cgroup_id".
package profile
