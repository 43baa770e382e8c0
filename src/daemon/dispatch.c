#include "daemon/dispatch.h"

#include "daemon/shuffle/requests.h"
#include "daemon/shuffle/writer.h"
#include "daemon/tables/everywhere.h"
#include "daemon/tables/fetch.h"
#include "daemon/tables/presence.h"
#include "daemon/tables/readout.h"
#include "daemon/tables/reserve.h"
#include "daemon/tables/send.h"

static barge_status tell_progress(const bg_daemon *daemon, const bg_request *request)
{
    bg_progress progress = request->args.target
                               ? bg_send_progress(request)
                               : bg_arrival_progress(&daemon->receiver, request->args.name);
    return bg_reply(request->from, &(bg_results){.progress = progress});
}

static barge_status dispatch_shuffle_or_refuse(bg_daemon *daemon, bg_request *request,
                                               barge_error *err)
{
    switch (request->from.type) {
    case BG_MESSAGE_SHUFFLE_JOIN:
    case BG_MESSAGE_SHUFFLE_FIND:
    case BG_MESSAGE_SHUFFLE_DROP:
    case BG_MESSAGE_SHUFFLE_READ:
    case BG_MESSAGE_SHUFFLE_SIZES:
        return bg_handle_shuffle_question(daemon->shuffler.node, request, err);
    case BG_MESSAGE_SHUFFLE_WRITE:
        return bg_handle_shuffle_write(daemon->shuffler.node, request);
    case BG_MESSAGE_SHUFFLE_PREPARE:
        return bg_handle_shuffle_prepare(&daemon->shuffler, request, err);
    case BG_MESSAGE_SHUFFLE_PUT:
        return bg_handle_shuffle_put(request, err);
    case BG_MESSAGE_SHUFFLE_COMMIT:
        return bg_handle_shuffle_commit(request, err);
    default:
        return bg_fail(err, BARGE_UNSUPPORTED,
                       "the daemon is Barge %s, which does not know request %u; upgrade it",
                       BARGE_VERSION, request->from.type);
    }
}

barge_status bg_dispatch_request(bg_sessions *sessions, bg_request *request, barge_error *err)
{
    bg_daemon *daemon = BG_CONTAINER(sessions, bg_daemon, sessions);
    const bg_arguments *args = &request->args;
    switch (request->from.type) {
    case BG_MESSAGE_RESERVE:
    case BG_MESSAGE_RESERVE_DRAFT:
        return bg_handle_reserve(request, err);
    case BG_MESSAGE_PACK:
        return bg_handle_pack(request, err);
    case BG_MESSAGE_COMMIT:
        return bg_handle_commit(&daemon->commits, request, err);
    case BG_MESSAGE_SEND_EARLY:
        return bg_handle_send_early(&daemon->commits, request);
    case BG_MESSAGE_PACKED:
        return bg_handle_packed(request);
    case BG_MESSAGE_SEND_INLINE:
        return bg_handle_send_inline(&daemon->commits, request, err);
    case BG_MESSAGE_TICKET_RETRY:
        return bg_handle_ticket_retry(request, err);
    case BG_MESSAGE_TICKET_CANCEL:
        return bg_handle_ticket_cancel(request);
    case BG_MESSAGE_PROGRESS:
        return tell_progress(daemon, request);
    case BG_MESSAGE_FETCH:
        return bg_handle_fetch(&daemon->remote_gets, request, err);
    case BG_MESSAGE_FETCH_MANY:
        return bg_handle_fetch_many(&daemon->remote_gets, request, err);
    case BG_MESSAGE_READ:
        return bg_handle_read(request, err);
    case BG_MESSAGE_CONFIRM:
        return bg_handle_confirm(request);
    case BG_MESSAGE_ACK:
        return bg_handle_ack(request, err);
    case BG_MESSAGE_LIST:
    case BG_MESSAGE_DROP:
        return bg_handle_list_or_drop(&daemon->remote_gets, request, err);
    case BG_MESSAGE_LIST_SHUFFLES:
        return bg_handle_list_shuffles(&daemon->shuffler, &daemon->remote_gets, request);
    case BG_MESSAGE_BE_PRESENT:
        return bg_handle_be_present(request, err);
    case BG_MESSAGE_FIND_PRESENT:
        return bg_handle_find_present(&daemon->remote_gets, request, err);
    case BG_MESSAGE_DESCRIBE:
    case BG_MESSAGE_STATS:
    case BG_MESSAGE_PEERS:
        return bg_handle_report(&daemon->reports, request, err);
    case BG_MESSAGE_ADD_PEER:
        BG_TRY(bg_net_add_peer(daemon->service.net, args->name, args->address, err));
        return bg_reply(request->from, NULL);
    case BG_MESSAGE_REMOVE_PEER:
        BG_TRY(bg_net_remove_peer(daemon->service.net, args->name, err));
        return bg_reply(request->from, NULL);
    case BG_MESSAGE_DRAIN:
        return bg_handle_drain(&daemon->drains, request);
    case BG_MESSAGE_RESUME:
        BG_TRY(bg_drains_resume(&daemon->drains, err));
        bg_receiver_resume(&daemon->receiver);
        return bg_reply(request->from, NULL);
    default:
        return dispatch_shuffle_or_refuse(daemon, request, err);
    }
}

static void offered(void *owner, bg_offer *offer)
{
    bg_daemon *daemon = owner;
    barge_error error;
    switch (offer->header.kind) {
    case BG_TRANSFER_TABLE:
        bg_receive(&daemon->receiver, offer, &bg_table_handler, &daemon->service);
        break;
    case BG_TRANSFER_TRIAL:
        bg_receive(&daemon->receiver, offer, &bg_trial_handler, &daemon->service);
        break;
    case BG_TRANSFER_GET:
    case BG_TRANSFER_GET_MANY:
        bg_receive(&daemon->receiver, offer, &bg_get_handler, &daemon->remote_answers);
        break;
    case BG_TRANSFER_GET_ANSWER:
        bg_receive(&daemon->receiver, offer, &bg_get_answer_handler, &daemon->remote_gets);
        break;
    case BG_TRANSFER_PART_REQUEST:
        bg_receive(&daemon->receiver, offer, &bg_part_request_handler, &daemon->relays);
        break;
    case BG_TRANSFER_PART:
        bg_receive(&daemon->receiver, offer, &bg_part_handler, &daemon->relays);
        break;
    case BG_TRANSFER_SHUFFLE:
        bg_receive(&daemon->receiver, offer, &bg_shuffle_handler, &daemon->shuffler);
        break;
    default:
        bg_error_set(&error, BARGE_UNSUPPORTED,
                     "the peer is Barge %s, which does not know transfers of kind %u; upgrade it",
                     BARGE_VERSION, offer->header.kind);
        bg_offer_refuse(offer, &error);
    }
}

static void peer_changed(void *owner, const char *peer, bg_incarnation incarnation, bool is_up)
{
    bg_daemon *daemon = owner;
    if (is_up) {
        bg_remote_answers_forget(&daemon->remote_answers, peer, incarnation);
    } else {
        bg_relays_peer_down(&daemon->relays, peer);
        bg_relay_fetches_peer_down(&daemon->relays, peer);
    }
    bg_questions_peer_changed(&daemon->remote_gets.questions, peer, incarnation, is_up, bg_now());
    if (daemon->shuffler.node)
        bg_shuffle_peer_changed(daemon->shuffler.node, peer, incarnation, is_up);
}

bg_net_events bg_dispatch_net_events(bg_daemon *daemon)
{
    return (bg_net_events){.owner = daemon, .offered = offered, .peer_changed = peer_changed};
}
