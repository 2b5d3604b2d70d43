#include "base/read_queue.h"

#include <errno.h>
#include <unistd.h>

#include "base/size.h"

read_queue *read_queue_open(mem_budget *budget)
{
    read_queue *queue = read_queue_open_uring(budget);
    return queue ? queue : read_queue_open_pool(budget);
}

read_request *read_request_serve(read_request *request)
{
    const long count =
        pread(request->descriptor, request->out, size_min(request->bytes, READ_QUEUE_MOST_BYTES),
              (off_t)request->offset);
    request->result = count < 0 ? -errno : count;
    return request;
}

void read_list_append(read_list *list, read_request *request)
{
    request->next = NULL;
    *(list->first ? &list->last->next : &list->first) = request;
    list->last = request;
}

read_request *read_list_take(read_list *list)
{
    read_request *request = list->first;
    if (request)
        list->first = request->next;
    return request;
}
