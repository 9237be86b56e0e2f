// Package topology declares what a queue needs on the broker, and finds out what is really there.
//
// A [Plan] comes from the config: the consumed queue, its exchanges and bindings, and its side
// queues, which are its wait queues and its dead queue. [Plan.Apply] declares all that, at the first
// start and at every recovery alike, and notes in [Found] what the broker's answers have shown.
// [Knowledge] joins that with the policies, where the management API gives them, and works out the
// queue's [Traits], such as its delivery limit. [Survey] compares plans with the broker for
// `supervisor check`, and changes nothing.
package topology
