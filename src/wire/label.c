#include "wire/label.h"

void bg_code_table_label(bg_codec codec, bg_table_label *record)
{
    bg_code_text(codec, &record->name);
    BG_CODE(codec, record->keep);
    bool has_route = record->route.broadcast.serial;
    if (codec.out ? bg_has_terms(&record->terms) || has_route : codec.in->left != 0)
        bg_code_terms(codec, &record->terms);
    if (record->terms.is_durable)
        BG_CODE(codec, record->identity);
    if (codec.out ? has_route : codec.in->left != 0) {
        BG_CODE(codec, record->route.broadcast);
        bg_code_text_list(codec, &record->route.relays);
        bg_code_flag(codec, &record->route.is_last);
    }
}

void bg_code_part_label(bg_codec codec, bg_part_label *record)
{
    BG_CODE(codec, record->broadcast);
    BG_CODE(codec, record->fetch);
    BG_CODE(codec, record->offset);
    BG_CODE(codec, record->size);
    bg_code_flag(codec, &record->is_probe);
}

void bg_code_remote_get_label(bg_codec codec, bg_remote_get_label *record)
{
    BG_CODE(codec, record->id);
    bg_code_fetch_request(codec, &record->request);
    if (bg_codec_has_more(codec)) {
        BG_CODE_CHOICE(codec, record->action, BG_REMOTE_LIST_SHUFFLES);
        bg_code_flag(codec, &record->is_prefix);
    }
    bg_codec_require(codec, record->request.mode == BG_FETCH_GET &&
                                (record->action == BG_REMOTE_LIST ||
                                 record->action == BG_REMOTE_LIST_SHUFFLES ||
                                 bg_check_name(record->request.name, NULL) == BARGE_OK));
}

void bg_code_answer_label(bg_codec codec, bg_answer_label *record)
{
    BG_CODE(codec, record->id);
    BG_CODE(codec, record->version);
}

void bg_code_saved_table(bg_codec codec, bg_saved_table *record)
{
    bg_code_text(codec, &record->name);
    bg_code_text(codec, &record->sender);
    BG_CODE(codec, record->version);
    BG_CODE(codec, record->file);
    BG_CODE(codec, record->home.type);
    BG_CODE(codec, record->home.id);
    bg_codec_require(codec, record->file && record->file <= INT64_MAX && record->version &&
                                record->version <= INT64_MAX &&
                                bg_check_name(record->name, NULL) == BARGE_OK);
}

void bg_code_saved_entry(bg_codec codec, bg_saved_entry *record)
{
    bg_code_saved_table(codec, &record->table);
    BG_CODE(codec, record->arrived_at);
    BG_CODE(codec, record->expires_at);
    BG_CODE(codec, record->keep);
    bg_code_flag(codec, &record->is_durable);
}
