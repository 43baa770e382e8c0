/* A doubly linked list whose links live inside its items. It owns nothing and has no lock. */
#ifndef BG_BASE_LIST_H
#define BG_BASE_LIST_H

#include "base/memory.h"

/* All zeros is a link that is in no list, and an empty list. */
typedef struct bg_link {
    struct bg_link *next, *previous;
    struct bg_list *list;
} bg_link;

typedef struct bg_list {
    bg_link *first, *last;
    size_t count;
} bg_list;

/* Inserts before `next`, or at the end if that is NULL. */
static inline void bg_list_insert(bg_list *list, bg_link *link, bg_link *next)
{
    BG_ASSERT(link->list == NULL);
    *link = (bg_link){.next = next, .previous = next ? next->previous : list->last, .list = list};
    *(link->previous ? &link->previous->next : &list->first) = link;
    *(next ? &next->previous : &list->last) = link;
    list->count++;
}

static inline void bg_list_append(bg_list *list, bg_link *link)
{
    bg_list_insert(list, link, NULL);
}

/* Does nothing to a link that is in no list. */
static inline void bg_list_remove(bg_link *link)
{
    bg_list *list = link->list;
    if (!list)
        return;
    *(link->previous ? &link->previous->next : &list->first) = link->next;
    *(link->next ? &link->next->previous : &list->last) = link->previous;
    list->count--;
    *link = (bg_link){0};
}

static inline void *bg_link_item(bg_link *link, size_t offset)
{
    return link ? (char *)link - offset : NULL;
}

/* The item that holds `link`, or NULL for NULL. */
#define BG_ITEM(link, type, member) ((type *)bg_link_item(link, offsetof(type, member)))

/* The body may remove or free `item`, but no other item of the list. */
/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are a type and names */
#define BG_LIST_EACH(item, list, type, member) \
    for (type *item = BG_ITEM((list)->first, type, member), *item##_next = NULL; \
         item && (item##_next = BG_ITEM(item->member.next, type, member), true); \
         item = item##_next)
/* NOLINTEND(bugprone-macro-parentheses) */

#endif
