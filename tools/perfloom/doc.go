// Perfloom counts and samples Linux perf events, decodes Intel Processor Trace
// and traces GPU libraries. It is a thin client of the SDK's public API.
//
// Run "perfloom help" for its commands.
package main
