"""Which pods a selector selects, whose rules select a given pod, and where those pods are.

The index has two sorts of member: the pods that are on nodes, and the pod sets of all workloads. A label is indexed
only once some selector reads it.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple, TypeVar

from vez.api.meta import LabelSelectorRequirement
from vez.engine.cache.nodes import NodeCache, NodeInfo
from vez.engine.cache.stopping import StoppingWorkloads
from vez.engine.cache.workload import WorkloadInfo
from vez.engine.types.states import State
from vez.engine.types.traits import AffinityTerm, HostPort, PodSelector, Traits

Member = str | tuple[str, int]
"""The key of a pod, or the key of a workload and the index of one of its pod sets."""
Members = dict[Member, None]

_Key = TypeVar("_Key")


class Scope(NamedTuple):
    """Whose pods count."""

    empty: bool = False
    """Count only the pods that no eviction can remove."""
    without: str | None = None
    """The key of a workload whose own pods are left out."""


class _TermIndex:
    """Terms and the members that have them, filed under a label that each selected pod must have."""

    def __init__(self) -> None:
        self.by_label: dict[tuple[str, str] | None, dict[AffinityTerm, Members]] = {}

    def add(self, term: AffinityTerm, member: Member) -> bool:
        """Returns whether the term is new."""
        new = False
        for label in self._labels(term):
            terms = self.by_label.setdefault(label, {})
            new |= term not in terms
            terms.setdefault(term, {})[member] = None
        return new

    def remove(self, term: AffinityTerm, member: Member) -> None:
        for label in self._labels(term):
            _discard(self.by_label[label], term, member)
            if not self.by_label[label]:
                del self.by_label[label]

    def candidates(self, traits: Traits) -> Iterator[tuple[AffinityTerm, Members]]:
        for label in (None, *traits.labels.items()) if self.by_label else ():
            yield from self.by_label.get(label, {}).items()

    @staticmethod
    def _labels(term: AffinityTerm) -> Iterable[tuple[str, str] | None]:
        anchor = _anchor(term.selector)
        return {(anchor.key, value) for value in anchor.values} if anchor else (None,)


class Neighbours:
    """An index of pods and pod sets by their labels, host ports and affinity terms."""

    def __init__(
        self,
        nodes: NodeCache,
        workloads: Mapping[str, WorkloadInfo],
        stopping: StoppingWorkloads,
        namespace_labels: Callable[[str], Mapping[str, str]],
    ) -> None:
        self.nodes = nodes
        self.traits: dict[Member, Traits] = {}
        self.keys: set[str] = set()
        """The labels that any selector has read."""
        self._workloads = workloads
        self._stopping = stopping
        self._namespace_labels = namespace_labels
        self._by_label: dict[str, dict[str, Members]] = {}
        self._by_port: dict[int, Members] = {}
        self._repelling = _TermIndex()
        self._attracting = _TermIndex()
        """The terms of affinity and spread rules, which the arrival of another pod can satisfy."""

    def put(self, member: Member, traits: Traits | None) -> list[AffinityTerm]:
        """Add or change a member, or remove it if `traits` is None. Returns the anti-affinity terms that are new."""
        if (before := self.traits.pop(member, None)) is not None:
            for key, members in self._by_label.items():
                if key in before.labels:
                    _discard(members, before.labels[key], member)
            if before.rules:
                for index, term in self._filed(member, before):
                    index.remove(term, member)
                for number in {port.number for port in before.rules.ports}:
                    _discard(self._by_port, number, member)
        if traits is None:
            return []
        self.traits[member] = traits
        for key, members in self._by_label.items():
            if key in traits.labels:
                members.setdefault(traits.labels[key], {})[member] = None
        if traits.rules is None:
            return []
        for port in traits.rules.ports:
            self._by_port.setdefault(port.number, {})[member] = None
        filed = self._filed(member, traits)
        self.keys.update(each.key for _, term in filed for each in term.selector.requirements)
        return [term for index, term in filed if index.add(term, member) and index is self._repelling]

    def _filed(self, member: Member, traits: Traits) -> list[tuple[_TermIndex, AffinityTerm]]:
        """The terms to index. Once a pod is on a node, only its anti-affinity still matters."""
        assert traits.rules
        wishes = () if isinstance(member, str) else (*traits.rules.affinity, *(r.term for r in traits.rules.spread))
        repelling = [(self._repelling, term) for term in dict.fromkeys(traits.rules.anti_affinity)]
        return repelling + [(self._attracting, term) for term in dict.fromkeys(wishes)]

    # Who selects whom

    def selects(self, selector: PodSelector, traits: Traits) -> bool:
        if traits.namespace not in selector.namespaces:
            wanted = selector.namespace_requirements
            if wanted is None or not all(each.matches(self._namespace_labels(traits.namespace)) for each in wanted):
                return False
        return selector.matches_labels(traits.labels)

    def candidates(self, selector: PodSelector) -> Iterable[Member]:
        """A quick superset of the members that the selector selects."""
        anchor = _anchor(selector)
        if anchor is None:
            return self.traits
        if anchor.key not in self._by_label:
            self._by_label[anchor.key] = self._index(anchor.key)
        by_value = self._by_label[anchor.key]
        return [member for value in dict.fromkeys(anchor.values) for member in by_value.get(value, ())]

    def selected(self, selector: PodSelector, *others: PodSelector) -> Iterator[Member]:
        """The members that all of these select, and that may be on a node."""
        for member in self.candidates(selector):
            placed = isinstance(member, str) or _is_allocated(self._workloads.get(member[0]))
            if placed and all(self.selects(each, self.traits[member]) for each in (selector, *others)):
                yield member

    def repelling(self, traits: Traits) -> Iterator[tuple[AffinityTerm, Members]]:
        """The anti-affinity terms that select such a pod, each with the members that have the term."""
        return (each for each in self._repelling.candidates(traits) if self.selects(each[0].selector, traits))

    def may_repel(self, traits: Traits) -> bool:
        """Whether some anti-affinity selects such a pod, or would if its namespace had other labels."""
        return any(may_select(term.selector, traits) for term, _ in self._repelling.candidates(traits))

    def may_attract(self, traits: Traits) -> bool:
        return any(may_select(term.selector, traits) for term, _ in self._attracting.candidates(traits))

    def using(self, port: HostPort) -> Iterator[Member]:
        for member in self._by_port.get(port.number, ()):
            rules = self.traits[member].rules
            if rules and any(map(port.clashes, rules.ports)):
                yield member

    def _index(self, key: str) -> dict[str, Members]:
        by_value: dict[str, Members] = {}
        for member, traits in self.traits.items():
            if key in traits.labels:
                by_value.setdefault(traits.labels[key], {})[member] = None
        return by_value

    # Where they are

    def owner(self, member: Member) -> WorkloadInfo | None:
        key = self.nodes.pods[member].workload if isinstance(member, str) else member[0]
        return self._workloads.get(key or "")

    def count(self, members: Iterable[Member], scope: Scope, staying: bool = False) -> Counter[NodeInfo]:
        """The members' pods on each node. A workload counts the larger of its allocated and its bound pods there.

        With `staying`, workloads that are being evicted or have yet to be admitted are left out.
        """
        allocated: Counter[tuple[WorkloadInfo | None, NodeInfo]] = Counter()
        bound: Counter[tuple[WorkloadInfo | None, NodeInfo]] = Counter()
        for member in members:
            owner = self.owner(member)
            if owner and _is_allocated(owner):
                gone = not owner.allocation.counted or self._stopping.is_gone(owner)
                absent = scope.empty or owner.key == scope.without or gone
                if absent or (staying and owner.state is not State.ADMITTED):
                    continue
                for each in () if isinstance(member, str) else owner.allocation.nodes:
                    if each.pod_set == member[1]:
                        allocated[owner, each.node] += each.pods
            if isinstance(member, str) and not (pod := self.nodes.pods[member]).leaving:
                bound[owner, pod.node] += 1
        counts: Counter[NodeInfo] = Counter()
        for (_, node), pods in (allocated | bound).items():
            counts[node] += pods
        return counts

    def check(self) -> None:
        fresh = Neighbours(self.nodes, self._workloads, self._stopping, self._namespace_labels)
        for key, pod in self.nodes.pods.items():
            fresh.put(key, pod.traits)
        for key, workload in self._workloads.items():
            for index, traits in enumerate(workload.spec.traits):
                fresh.put((key, index), traits)
        fresh._by_label = {key: fresh._index(key) for key in self._by_label}
        kept, recomputed = (
            (each.traits, each._by_label, each._by_port, each._repelling.by_label, each._attracting.by_label)
            for each in (self, fresh)
        )
        if kept != recomputed or not fresh.keys <= self.keys:
            raise AssertionError(f"neighbours: the engine has {kept}, but they come to {recomputed}")


def may_select(selector: PodSelector, traits: Traits) -> bool:
    in_reach = traits.namespace in selector.namespaces or selector.namespace_requirements is not None
    return in_reach and selector.matches_labels(traits.labels)


def _is_allocated(workload: WorkloadInfo | None) -> bool:
    return workload is not None and workload.allocated


def _anchor(selector: PodSelector) -> LabelSelectorRequirement | None:
    """A requirement that lists label values, by which the selected pods can be looked up."""
    return next((each for each in selector.requirements if each.operator == "In"), None)


def _discard(table: dict[_Key, Members], key: _Key, member: Member) -> None:
    del table[key][member]
    if not table[key]:
        del table[key]
