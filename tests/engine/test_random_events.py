"""Seeded random events on random clusters. Besides `engine.check()`, every admission is audited from outside."""

import random
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.engine.world import (
    BY_USAGE,
    CLASSIC,
    FAIR,
    GPU,
    HOST,
    World,
    allocated_on,
    boost,
    manifest,
    model,
    node,
    pods,
    quota,
    reserve,
)
from vez.engine.types.spec import Admit, Timing
from vez.engine.types.states import State

pytestmark = pytest.mark.slow

LEVELS = ("block", "rack", HOST)


class RandomWorld(World):
    COHORTS = ("", "org", "east", "east", "west")
    RECLAIM = ("Never", "LowerPriority", "Any")

    def __init__(self, seed):
        self.dice = dice = random.Random(seed)
        super().__init__(dice.choice([CLASSIC, FAIR, BY_USAGE, FAIR | BY_USAGE]), prompt=dice.random() < 0.5)
        self.quotas, self.parents, self.machines, self.unmanaged = {}, {}, {}, {}
        self.reclaiming = {}
        self.placed = dice.random() < 0.6
        self.flavor_names = ["gpu", "spot"][: dice.randint(1, 2)]
        if self.placed:
            self.fleet(flavors=self.flavor_names)
            for index in range(dice.randint(3, 9)):
                self.change_node(f"n{index}")
        else:
            self.flavors(*self.flavor_names)
        for name, parent in (("org", ""), ("east", "org"), ("west", dice.choice(["org", ""]))):
            self.quotas[name], self.parents[name] = self.random_quotas(bool(parent), (0, 0, 4)), parent
            self.apply(manifest("Cohort", name, parentName=parent, resourceGroups=quota(**self.quotas[name])))
        self.timed, self.reserves = seed % 2, seed % 5 < 2
        if self.timed:
            self.change_policy()
        for name in "abcd":
            self.change_queue(name)
            self.apply(
                manifest("LocalQueue", f"{name}2", clusterQueue=name, fairSharing={"weight": dice.randint(0, 2)})
            )

    def random_quotas(self, in_cohort, sizes):
        def one():
            fields = {"nominalQuota": self.dice.choice(sizes)}
            for limit, most in (("borrowingLimit", 8), ("lendingLimit", fields["nominalQuota"])):
                if in_cohort and self.dice.random() < 0.3:
                    fields[limit] = self.dice.randint(0, most)
            return fields

        return {flavor: one() for flavor in self.flavor_names}

    def change_queue(self, name):
        pick = self.dice.choice
        cohort = self.parents[name] = pick(self.COHORTS)
        self.quotas[name] = self.random_quotas(bool(cohort), (0, 4, 8, 16))
        preemption = {
            "withinClusterQueue": pick(["Never", "LowerPriority", "LowerOrNewerEqualPriority"]),
            "reclaimWithinCohort": pick(self.RECLAIM),
            "borrowWithinCohort": {"policy": pick(["Never", "Never", "LowerPriority"])},
        }
        strategy = pick(["BestEffortFIFO"] * 3 + ["StrictFIFO"])
        self.reclaiming.pop(name, None)
        if preemption["reclaimWithinCohort"] == "Any":
            self.reclaiming[name] = strategy
        self.queue(
            name,
            quota(**self.quotas[name]),
            cohortName=cohort,
            preemption=preemption,
            queueingStrategy=strategy,
            flavorFungibility={
                key: pick(["MayStopSearch", "TryNextFlavor"]) for key in ("whenCanBorrow", "whenCanPreempt")
            },
            fairSharing={"weight": pick([0, 1, 1, 3])},
            admissionScope={"admissionMode": pick(["UsageBasedAdmissionFairSharing", "NoAdmissionFairSharing"])},
            stopPolicy=pick(["None"] * 10 + ["Hold", "HoldAndDrain"]),
        )

    def change_policy(self):
        dice = self.dice
        spec = {
            name: {"enabled": dice.random() < 0.85} for name in ("order", "holds", "backfill", "preemption", "turns")
        }
        spec["holds"] |= {
            "firstAfter": dice.choice(["0s", "10s", "1h"]),
            "after": dice.choice(["20s", "168h"]),
            "max": dice.randint(1, 3),
            "maxIdle": dice.choice(["30s", "48h"]),
        }
        spec["deadlines"] = {
            "enabled": dice.random() < 0.85,
            "urgentWithin": dice.choice(["30s", "12h"]),
        }
        spec["order"]["maxLead"] = dice.choice(["0s", "16h"])
        spec["preemption"]["restartTime"] = dice.choice(["0s", "2s", "2m"])
        spec["preemption"] |= {"minRunTime": dice.choice(["0s", "20s"]), "maxEvictions": dice.choice([1, 50])}
        policy = manifest("Policy", "p", clusterQueues=dice.choice([[], [], ["a", "b"]]), **spec)
        if dice.random() < 0.15:
            self.engine.delete(model(policy))
            self.settle()
        else:
            self.apply(policy)

    def change_reservation(self):
        dice = self.dice
        start = int(self.now) + dice.choice([-5, 10, 100])
        what = dice.choice([{"gpus": 3}, {"gpus": 12}, {"nodes": ["n0", "n1"]}, {"nodeSelector": {"rack": "r1"}}])
        owner = dice.choice([None, {"clusterQueue": "a"}, {"namespace": "ns", "localQueue": "b2"}])
        drain = dice.choice(["20s", "4h"])
        reservation = reserve(
            dice.choice("rs"), start, start + dice.choice([20, 300]), owner=owner, drain=drain, **what
        )
        if dice.random() < 0.2:
            self.engine.delete(model(reservation))
            self.settle()
        else:
            self.apply(reservation)

    def change_node(self, name):
        pick = self.dice.choice
        ready, cordoned = self.dice.random() < 0.9, self.dice.random() < 0.1
        place = (pick([4, 8, 8]), pick(["b1", "b2"]), pick(["r1", "r2"]), pick(self.flavor_names))
        self.machines[name] = node(name, *place, ready, unschedulable=cordoned)
        self.apply(self.machines[name])

    def random_pod_sets(self):
        dice = self.dice
        count, wish = dice.choice([1, 1, 2, 3, 4]), {}
        if self.placed and dice.random() < 0.6:
            wish = {dice.choice(["required", "preferred"]): dice.choice(LEVELS)}
            if dice.random() < 0.2:
                return pods(1, 1, "leader", group="g", **wish), pods(count, dice.choice([1, 2, 4]), group="g", **wish)
            if count % 2 == 0 and dice.random() < 0.4:
                wish["slices"] = [(HOST, 2)]
        least = 1 if count > 1 and "slices" not in wish and dice.random() < 0.2 else None
        first = pods(count, dice.choice([1, 1, 2, 4, 8]), min_count=least, **wish)
        return (first, pods(1, 2, "second")) if dice.random() < 0.15 else (first,)

    def step(self, index):
        dice = self.dice
        roll, known = dice.random(), sorted(self.specs)
        queue = dice.choice("abcd") + dice.choice(["", "2"])
        if self.reserves and dice.random() < 0.08:
            self.change_reservation()
        if roll < 0.45 or not known:
            timing = Timing(
                dice.choice([None, 5, 30, 300]),
                checkpoint=dice.choice([None, 10]),
                endless=dice.random() < 0.1,
                deadline=dice.choice([None, None, self.now + 40, self.now + 400]),
                not_before=dice.choice([None, None, None, self.now + 25]),
                interruptible=dice.random() < 0.4,
            )
            self.submit(f"j{index}", queue, *self.random_pod_sets(), priority=dice.randrange(4), timing=timing)
        elif roll < 0.65:
            self.finish(dice.choice(sorted(self.running) or known))
        elif roll < 0.68:
            self.finish(dice.choice(known))
        elif roll < 0.76:
            change = dice.choice([{"active": dice.random() < 0.6}, {"priority": dice.randrange(4)}, {"queue": queue}])
            self.edit(dice.choice(known), **change)
        elif roll < 0.78 and self.timed:
            self.change_policy()
        elif roll < 0.80:
            self.change_queue(queue[0])
        elif roll < 0.86 and self.placed:
            self.disturb(dice.choice(sorted(self.machines)))
        elif self.leaving and roll < 0.88:
            self.engine.give_up_on(dice.choice(sorted(self.leaving)))
            self.settle()
        elif self.leaving:
            self.stop(dice.choice(sorted(self.leaving)))
        else:
            self.wait(dice.choice([5, 200 if self.timed else 50_000]))

    def disturb(self, name):
        if self.dice.random() < 0.4:
            self.change_node(name)
        elif self.unmanaged.pop(name, None):
            self.engine.remove_pod(name)
        else:
            self.unmanaged[name] = self.dice.randint(1, 4)
            self.engine.set_pod(name, name, ((GPU, self.unmanaged[name]),), None)
        self.settle()

    def obey(self, decision):
        super().obey(decision)
        if isinstance(decision, Admit):
            self.audit(decision.key, decision.admission)

    def audit(self, key, admission):
        for part, pod_set in zip(admission.pod_sets, self.specs[key].pod_sets, strict=True):
            assert (pod_set.min_count or pod_set.count) <= part.count <= pod_set.count
            assert part.usage[GPU] == part.count * dict(pod_set.requests)[GPU]
            self.audit_quota(admission.cluster_queue, part.flavors[GPU])
            if self.placed:
                self.audit_nodes(part, pod_set)

    def audit_quota(self, name, flavor):
        total, used, kept = self.standing(name, flavor)
        if not self.parents[name]:
            assert used <= total
        elif used > kept:
            assert used <= total + self.quotas[name][flavor].get("borrowingLimit", used)
            self.audit_quota(self.parents[name], flavor)

    def standing(self, name, flavor):
        parts = [p for a in (self.running | self.leaving).values() if a.cluster_queue == name for p in a.pod_sets]
        total, used = (
            self.quotas[name][flavor]["nominalQuota"],
            sum(p.usage[GPU] for p in parts if p.flavors[GPU] == flavor),
        )
        for child in (child for child, parent in self.parents.items() if parent == name):
            child_total, child_used, child_kept = self.standing(child, flavor)
            total, used = total + child_total - child_kept, used + max(0, child_used - child_kept)
        return total, used, max(0, total - self.quotas[name][flavor].get("lendingLimit", total))

    def used(self):
        used = Counter(self.unmanaged)
        for admission in (self.running | self.leaving).values():
            for other in admission.pod_sets:
                used.update({host: count * other.usage[GPU] // other.count for (host,), count in other.domains})
        return used

    def audit_nodes(self, part, pod_set):
        used = self.used()
        machines = [self.machines[host] for (host,), _ in part.domains]
        assert sum(count for _, count in part.domains) == part.count
        for machine in machines:
            assert used[machine["metadata"]["name"]] <= machine["status"]["allocatable"][GPU]
            assert machine["status"]["conditions"][0]["status"] == "True" and not machine["spec"]["unschedulable"]
            assert machine["metadata"]["labels"]["pool"] == part.flavors[GPU]
        if wish := pod_set.topology:
            within = LEVELS[: LEVELS.index(wish.required) + 1] if wish.required else ()
            assert len({tuple(each["metadata"]["labels"][level] for level in within) for each in machines}) == 1
            assert all(count % layer.size == 0 for _, count in part.domains for layer in wish.slices)


class LendingWorld(RandomWorld):
    """Every queue lends and most may reclaim, under a Policy by which no eviction is ever worth its cost."""

    COHORTS = ("org", "east", "east", "west")
    RECLAIM = ("Any", "Any", "Any", "Never")

    def change_policy(self):
        self.reserves = False
        holds = {"firstAfter": "0s", "max": self.dice.randint(1, 3)}
        preemption = {"minRunTime": "20s", "costOfWaiting": 0, "maxEvictions": self.dice.choice([0, 50])}
        self.apply(manifest("Policy", "p", holds=holds, preemption=preemption))

    def step(self, index):
        super().step(index)
        if owed := self.owed():
            self.wait(25)
            assert not owed & self.owed()

    def owed(self):
        """The jobs that wait although their queue has the quota, and borrowers have all that they lack."""
        holds = self.engine._registry.access.holds.values()
        if self.leaving or any(hold.plan.only_lacks_nodes and hold.plan.nodes for hold in holds):
            return set()
        holding = {hold.plan.queue.name for hold in holds}
        waiting = {
            key
            for name in self.reclaiming.keys() - holding
            for key in self.engine.view.waiting_in(name)[: 1 if self.reclaiming[name] == "StrictFIFO" else None]
        }
        waiting |= {hold.workload.key for hold in list(holds)[:1] if hold.workload.state is State.PENDING}
        return {key for key in waiting if any(self.is_owed(self.specs[key], flavor) for flavor in self.flavor_names)}

    def is_owed(self, spec, flavor):
        name, (pod_set, *others) = spec.queue[0], spec.pod_sets
        total, used, _ = self.standing(name, flavor)
        if others or name not in self.reclaiming or used + spec.gpus > total:
            return False
        return not self.placed or (pod_set.count == 1 and any(self.could_clear(spec, flavor)))

    def could_clear(self, spec, flavor):
        """For each node, whether evicting one borrower at most makes room there."""
        for host, machine in self.machines.items():
            usable = machine["status"]["conditions"][0]["status"] == "True" and not machine["spec"]["unschedulable"]
            if usable and machine["metadata"]["labels"]["pool"] == flavor:
                lent = [
                    dict(part.domains).get((host,), 0) * part.usage[GPU] // part.count
                    for admission in self.running.values()
                    for part in admission.pod_sets
                    if part.flavors[GPU] == flavor and self.borrows(admission.cluster_queue, spec.queue[0], flavor)
                ]
                yield machine["status"]["allocatable"][GPU] - self.used()[host] + max(lent, default=0) >= spec.gpus

    def borrows(self, name, owner, flavor):
        above = {owner, self.parents[owner], self.parents[self.parents[owner]]} - {""}
        while name and name not in above:
            total, used, _ = self.standing(name, flavor)
            if used <= total:
                return False
            name = self.parents[name]
        return name not in ("", owner)


class TroubledWorld(RandomWorld):
    """With the events of a job's life cycle, and an administrator who steps in."""

    def __init__(self, seed):
        self.pauses, self.unready, self.cap, self.preempted = {}, set(), None, []
        self.blocking = seed % 4 == 0
        super().__init__(seed)
        if self.blocking:
            self.engine.await_readiness()

    def step(self, index):
        super().step(index)
        events = [self.pause, self.limit, self.mark_ready, self.mark_ready]
        events += [self.boost, self.back_off, self.take_class] * bool(self.specs)
        events += [self.shrink, self.move, self.move] * bool(self.running)
        if self.dice.random() < 0.6:
            self.dice.choice(events)()

    def pause(self):
        if self.pauses:
            self.delete(self.pauses.popitem()[1])
        elif self.dice.random() < 0.5:
            only = self.dice.random() < 0.5
            self.pauses[only] = manifest("Pause", "p", evictionsOnly=only)
            self.apply(self.pauses[only])

    def limit(self):
        self.cap, self.preempted = self.cap or self.dice.choice([4, 16]), []
        classes = [{"name": "high", "namespaces": self.dice.choice([["ns"], []])}]
        limits = {"evictedGPUsPerMinute": self.cap, "priorityClasses": classes}
        self.apply(manifest("Policy", "limits", clusterQueues=["none"], limits=limits))

    def mark_ready(self):
        for key in self.running:
            self.engine.set_ready(key, True)
        self.unready.clear()
        self.settle()

    def boost(self):
        self.apply(boost(self.dice.choice(sorted(self.specs)), self.now + self.dice.choice([-1, 10, 100])))

    def back_off(self):
        self.edit(self.dice.choice(sorted(self.specs)), backoff_until=self.now + self.dice.choice([3, 30]))

    def take_class(self):
        self.edit(self.dice.choice(sorted(self.specs)), priority_class="high")

    def shrink(self):
        key = self.dice.choice(sorted(self.running))
        part, *others = self.running[key].pod_sets
        if part.count > 1 and not any(each.topology and each.topology.slices for each in self.specs[key].pod_sets):
            domains = (*part.domains[:-1], *((host, pods - 1) for host, pods in part.domains[-1:] if pods > 1))
            usage = {GPU: part.usage[GPU] // part.count * (part.count - 1)}
            part = replace(part, count=part.count - 1, usage=usage, domains=domains)
            self.reallocate(key, replace(self.running[key], pod_sets=(part, *others)))

    def move(self):
        key = self.dice.choice(sorted(self.running))
        before = by_rank(self.running[key])
        failed = self.dice.choice(before or ["n0"])
        assert (key in allocated_on(self.engine, failed)) == bool(before)
        if admission := self.engine.replace_node(key, failed):
            self.running[key] = admission
            for old, new in zip(before, by_rank(admission), strict=True):
                assert new != failed if old == failed else new == old
                if old == failed:
                    assert self.used()[new] <= self.machines[new]["status"]["allocatable"][GPU]
        self.settle()

    def obey(self, decision):
        if isinstance(decision, Admit):
            assert False not in self.pauses and self.specs[decision.key].backoff_until <= self.now
            assert not (self.blocking and self.unready & self.running.keys())
            self.unready.add(decision.key)
        elif preemption := decision.preemption:
            assert not self.pauses
            self.preempted.append((self.now, preemption.preemptor, preemption.inputs.victim_gpus))
            minute = [each for each in self.preempted if each[0] > self.now - 60]
            alone = len({each[:2] for each in minute}) == 1
            assert not self.cap or alone or sum(gpus for *_, gpus in minute) <= self.cap
        super().obey(decision)


def by_rank(admission):
    return [host for part in admission.pod_sets for (host,), count in part.domains for _ in range(count)]


def play(kind, seed, steps):
    """Each step has a seed of its own, and 0 leaves it out. So a failure shrinks to the steps that it needs."""
    with pytest.MonkeyPatch.context() as patch:
        if seed % 3 == 0:
            patch.setattr("vez.engine.cache.catalog.MANY_QUEUES", 1)
            patch.setattr("vez.engine.scheduler.cycle._SEARCHES_A_CYCLE", 2)
            patch.setattr("vez.engine.scheduler.inadmissible._SIFTED_AT_ONCE", 2)
            patch.setattr("vez.engine.cache.free_index._SORTED_FROM", 1)
        world = kind(seed)
        for index, step in enumerate(steps):
            if step == 0:
                continue
            if step:
                world.dice.seed(step * len(steps) + index)
            world.step(index)
            world.wait(1)
            for key in world.engine.take_reason_changes():
                assert world.engine.reason(key)
    for key in world.specs.keys() - world.running.keys() - world.leaving.keys():
        assert world.engine.reason(key)


@pytest.mark.parametrize("kind", [RandomWorld, TroubledWorld])
@settings(max_examples=settings().max_examples * 4 // 5)
@given(seed=st.integers(0, 10_000), steps=st.lists(st.integers(0, 10_000), min_size=100, max_size=100))
def test_nothing_is_overbooked_or_left_waiting(kind, seed, steps):
    play(kind, seed, steps)


@pytest.mark.parametrize("seed", [11, 307, 317, 325, 333, 339])
def test_an_owner_gets_its_quota_back_whatever_that_costs(seed):
    """Only a world with an odd seed has a Policy, and so the guarantee."""
    play(LendingWorld, seed, [None] * 100)
