/* Two lanes of queued work. Nothing runs until it is waited for, and then in any order that the
 * waits between the lanes allow, so a missing wait gives wrong bytes. */
#pragma once

#include <algorithm>
#include <deque>
#include <functional>

class work_lanes
{
  public:
    /* The first `count` items that a lane was ever given. */
    struct mark {
        int lane;
        size_t count;
    };

    void add(int lane, std::function<void()> work)
    {
        queued[lane].push_back({std::move(work), {}});
    }

    void add_wait(int lane, mark awaited)
    {
        queued[lane].push_back({[] {}, awaited});
    }

    mark end(int lane) const
    {
        return {lane, n_done[lane] + queued[lane].size()};
    }

    void run_to(mark goal)
    {
        size_t needed[2] = {n_done[0], n_done[1]};
        require(goal, needed);
        eager = !eager;
        while (n_done[0] < needed[0] || n_done[1] < needed[1]) {
            const bool is_ready = n_done[eager] < needed[eager] && passed(queued[eager][0].awaited);
            const int lane = is_ready ? eager : !eager;
            queued[lane].front().work();
            queued[lane].pop_front();
            n_done[lane]++;
        }
    }

  private:
    struct item {
        std::function<void()> work;
        mark awaited;
    };

    std::deque<item> queued[2];
    size_t n_done[2] = {};
    int eager = 0; /* the lane that runs whenever both can */

    bool passed(mark place) const
    {
        return n_done[place.lane] >= place.count;
    }

    void require(mark goal, size_t *needed) const
    {
        while (needed[goal.lane] < goal.count)
            require(queued[goal.lane][needed[goal.lane]++ - n_done[goal.lane]].awaited, needed);
    }
};
