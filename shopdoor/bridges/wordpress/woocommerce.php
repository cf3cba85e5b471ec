<?php
// What WooCommerce needs beyond that. Without it, none of these hooks has any effect.

namespace Shopdoor;

add_filter('shopdoor_account_url', fn() => function_exists('WC') && wc_get_page_id('myaccount') > 0 ? wc_get_page_permalink('myaccount') : '');

function button(string $url, string $text): string {
    return '<p style="margin-block: 1.2em">' . link_to($url, $text, 'button wp-element-button') . '</p>';
}

// Signing in and up ----------------------------------------------------------------------------

add_action('template_redirect', function () {
    if (!function_exists('WC') || !(is_account_page() || is_checkout())) {
        return;
    }
    $at_checkout = is_checkout() && !is_wc_endpoint_url();
    if ($at_checkout && !is_user_logged_in() && !customer() && WC()->checkout()->is_registration_required()) {
        redirect(login_url(this_url()));
    }
    $notice = resume_signin(field('redirect_to') ? destination() : this_url());
    if ($notice) {
        wc_add_notice(notice_text($notice), isset(GOOD_NEWS[$notice]) ? 'success' : 'notice');  // an error would stop an order
    }
    if (is_account_page() && is_user_logged_in() && field('redirect_to') && !is_wc_endpoint_url()) {
        redirect(destination());  // they signed in elsewhere, and this tab still showed the form
    }
}, 11);

function is_bound_for_checkout(): bool {
    return is_checkout() || str_starts_with(destination(), wc_get_checkout_url());
}

/** The address that the visitor has given so far. */
function typed_address(): string {
    return field('username') ?: (WC()->customer ? WC()->customer->get_billing_email() : '');
}

add_action('woocommerce_before_customer_login_form', function () {
    if (is_bound_for_checkout()) {
        echo '<p>', esc_html__('You must be logged in to checkout.', 'woocommerce'), '</p>';
        add_filter('pre_option_woocommerce_enable_myaccount_registration', fn() => 'no');  // the button is shorter
    }
    if (get_option('woocommerce_enable_myaccount_registration') !== 'yes') {
        echo button(page_url('signup', destination(), typed_address()), translate('Create an account'));
    }
    add_filter('pre_option_woocommerce_registration_generate_username', fn() => 'yes');
    add_filter('pre_option_woocommerce_registration_generate_password', fn() => 'yes');
}, 20);
add_filter('woocommerce_process_registration_errors', fn() => go_to('signup', destination(), field('email')), 20);

/** Elsewhere the shop's own form comes first, which staff need. */
add_filter('lostpassword_url', function ($url) {
    if (!function_exists('WC') || !did_action('wp') || !is_bound_for_checkout()) {
        return $url;
    }
    return page_url('forgot-password', is_checkout() ? this_url() : destination(), typed_address());
}, 30);

// Only staff make accounts in WooCommerce: anyone else must prove their address first.
add_filter('woocommerce_checkout_registration_enabled', '__return_false');
add_filter('option_woocommerce_enable_delayed_account_creation', fn($value) => is_admin() ? $value : 'no');
add_filter('default_option_woocommerce_enable_delayed_account_creation', fn() => 'no');
add_filter('woocommerce_registration_errors', fn($errors) => is_staff(wp_get_current_user()) || defined('WP_CLI')
    ? $errors
    : new \WP_Error('shopdoor', link_to(page_url('signup', account_url()), translate('Create an account'))));

/** Someone whom staff add gets Shopdoor's mail instead. A customer's user name is nothing to remember. */
add_filter('woocommerce_email_enabled_customer_new_account', function ($enabled, $user, $mail) {
    if (is_linked($user)) {
        $mail->user_login = $user->user_email;
    }
    return $enabled && (!$user instanceof \WP_User || is_linked($user) || is_staff($user));
}, 10, 3);

// Account details ------------------------------------------------------------------------------

add_action('woocommerce_edit_account_form_end', fn() => show_account_links());
add_action('woocommerce_update_customer', function ($id) {  // as at a first checkout
    if (is_linked($user = get_userdata($id))) {
        update_user_meta($id, 'first_name', wp_slash($user->first_name ?: $user->billing_first_name));
        update_user_meta($id, 'last_name', wp_slash($user->last_name ?: $user->billing_last_name));
        set_name($user);
    }
});
add_action('template_redirect', function () {
    if (field('action') === 'save_account_details' && is_linked(wp_get_current_user())) {
        unset($_POST['account_email'], $_POST['password_current'], $_POST['password_1'], $_POST['password_2']);
        add_filter('woocommerce_save_account_details_required_fields', fn($all) => array_diff_key($all, ['account_email' => 1]));
    }
}, 0);

// The basket -----------------------------------------------------------------------------------

add_filter('wc_session_expiration', fn($seconds) => is_linked(wp_get_current_user()) ? MONTH_IN_SECONDS : $seconds);
add_action('woocommerce_guest_session_to_user_id', function ($guest, $id) {  // it would keep a guest's two days
    WC()->session->set_session_expiration();
    WC()->session->update_session_timestamp($id, time() + MONTH_IN_SECONDS);
}, 10, 2);

/** WooCommerce drops a user's session when it finds a guest. One who did not sign out keeps the basket as a guest. */
add_filter('woocommerce_session_handler', function ($class) {
    if (!WC()->session && $class === 'WC_Session_Handler' && !is_user_logged_in() && has_signin_cookie()) {
        $handler = new \WC_Session_Handler();
        $owner = ($handler->get_session_cookie() ?: [''])[0];
        if (ctype_digit($owner) && $kept = wp_array_slice_assoc($handler->get_session($owner, []), ['cart', 'applied_coupons'])) {
            never_cache();
            add_action('woocommerce_load_cart_from_session', function () use ($kept) {
                array_map([WC()->session, 'set'], array_keys($kept), array_map('maybe_unserialize', $kept));
                WC()->session->set_customer_session_cookie(true);
            });
        }
    }
    return $class;
}, PHP_INT_MAX);

// Guest orders ---------------------------------------------------------------------------------

function account_offer($id): string {
    static $shown = false;
    if ($shown || is_user_logged_in() || !($order = wc_get_order($id)) || $order->get_customer_id() || $order->has_status('failed')) {
        return '';
    }
    $shown = true;
    $gains = ['Faster future purchases', 'Track orders & view shopping history'];
    $url = page_url('signup', wc_get_account_endpoint_url('orders'), $order->get_billing_email());
    return '<section class="shopdoor-offer alignwide" style="margin-block: 2em; padding: 1.5em 1.5em .3em; background: #8881">'
        . '<h3>' . esc_html(sprintf(__('Create an account with %s', 'woocommerce'), get_bloginfo('name'))) . '</h3>'
        . '<ul><li>' . implode('</li><li>', array_map(fn($gain) => esc_html__($gain, 'woocommerce'), $gains)) . '</li></ul>'
        . button($url, translate('Create an account')) . '</section>';
}
add_action('woocommerce_thankyou', fn($id) => print account_offer($id), 5);
add_filter('render_block_woocommerce/order-confirmation-summary', fn($html) => $html ? $html . account_offer(get_query_var('order-received')) : '');

/** Oldest first. */
function guest_orders(string $email): array {
    $query = ['billing_email' => $email, 'type' => 'shop_order', 'limit' => -1, 'orderby' => 'date', 'order' => 'ASC'];
    return array_filter($email ? wc_get_orders($query) : [], fn($order) => !$order->get_customer_id()
        && !strcasecmp($order->get_billing_email(), $email) && !$order->has_status('checkout-draft'));
}

/** An erased customer's orders look like guest orders, so they are marked. */
add_action('delete_user', function ($id) {
    if (function_exists('WC') && !is_staff($user = get_userdata($id))) {
        $own = wc_get_orders(['customer_id' => $id, 'type' => 'shop_order', 'limit' => -1]);
        foreach ([...$own, ...guest_orders(address_of($user))] as $order) {
            $order->update_meta_data('_shopdoor_erased', 'yes');
            $order->save_meta_data();
        }
    }
});

/** Release 1.1 of this plugin marked none, so a shop that ran it hands out only the guest orders placed since. */
add_action('init', fn() => get_option('shopdoor_marked_since') === false
    && add_option('shopdoor_marked_since', get_option('shopdoor_cursor') ? time() : 0));

function claim_guest_orders(\WP_User $user, array $customer): void {
    if (!function_exists('WC') || !$customer['email_verified']) {
        return;
    }
    foreach (guest_orders($customer['email']) as $order) {
        $placed = $order->get_date_created() ? $order->get_date_created()->getTimestamp() : 0;
        if (!$order->get_meta('_shopdoor_erased') && $placed >= get_option('shopdoor_marked_since')) {
            $order->set_customer_id($user->ID);
            $order->save();
            $latest = $order;
        }
    }
    if (isset($latest) && !$user->billing_address_1) {
        $account = new \WC_Customer($user->ID);
        foreach (['billing', 'shipping'] as $kind) {
            foreach ($latest->get_address($kind) as $part => $value) {
                $account->set_props(["{$kind}_$part" => $value]);
            }
        }
        $account->save();
    }
    $proven = '_wc_email_verified_' . rtrim($GLOBALS['wpdb']->prefix, '_');  // or WooCommerce 11 would ask again
    update_user_meta($user->ID, $proven, strtolower($customer['email']));
}
add_action('shopdoor_signed_in', 'Shopdoor\claim_guest_orders', 10, 2);
add_action('template_redirect', function () {
    if (function_exists('WC') && is_wc_endpoint_url('orders') && is_user_logged_in() && is_customer(wp_get_current_user())) {
        claim_guest_orders(wp_get_current_user(), customer());
    }
});
